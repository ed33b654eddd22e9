//! Redirects the calls that loaded code makes to the C library, in its global offset tables.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{mem, ptr, slice};

use libc::{Elf64_Rela, Elf64_Sym, PT_DYNAMIC, PT_LOAD, dl_phdr_info};

const DT_PLTRELSZ: u64 = 2;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
const R_X86_64_GLOB_DAT: u32 = 6;
const R_X86_64_JUMP_SLOT: u32 = 7;

/// Any function of the C library's that is hooked, with room for the most arguments.
pub(crate) type Function = unsafe extern "C-unwind" fn(u64, u64, u64, u64, u64, u64, u64) -> i64;

/// What stands between the program and one of the C library's functions. [`hooks!`] makes them.
#[derive(Debug)]
pub(crate) struct Hook {
    pub original: &'static Original,
    pub code: Function,
}

/// A function of the C library's.
#[derive(Debug)]
pub(crate) struct Original {
    name: &'static CStr,
    /// Whether it stands for the function of a library that comes first, such as a sanitizer's.
    may_be_replaced: bool,
    code: OnceLock<Option<Function>>,
}

/// A call that the program has made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Intercepted {
    original: &'static Original,
    arguments: [u64; 7],
}

/// A table of hooks, from lines of the form `c"name" | c"other" => handler,`.
macro_rules! hooks {
    ($($($name:literal)|+ => $handler:expr,)*) => {
        &[$($({
            use $crate::ffi::{Hook, Intercepted, Original};
            static ORIGINAL: Original = Original::new($name);
            unsafe extern "C-unwind" fn code(
                a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64,
            ) -> i64 {
                let handler: fn(Intercepted) -> i64 = $handler;
                // SAFETY: the program has made this call.
                handler(unsafe { Intercepted::new(&ORIGINAL, [a, b, c, d, e, f, g]) })
            }
            Hook { original: &ORIGINAL, code }
        },)+)*]
    };
}
pub(crate) use hooks;

/// The same for a `fn()` that only runs before the function, which can then have any number of arguments.
macro_rules! preludes {
    ($($($name:literal)|+ => $prelude:expr,)*) => {
        &[$($({
            use $crate::ffi::{Hook, Original};
            static ORIGINAL: Original = Original::new($name);
            extern "C" fn before() -> usize {
                $prelude();
                ORIGINAL.get().expect("only a function that exists is hooked") as usize
            }
            #[unsafe(naked)]
            unsafe extern "C-unwind" fn code(
                _: u64, _: u64, _: u64, _: u64, _: u64, _: u64, _: u64,
            ) -> i64 {
                std::arch::naked_asm!(
                    ".cfi_startproc",
                    ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
                    "push \\register",
                    ".cfi_adjust_cfa_offset 8",
                    ".endr",
                    "call {}",
                    "mov r11, rax",
                    ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi",
                    "pop \\register",
                    ".cfi_adjust_cfa_offset -8",
                    ".endr",
                    "jmp r11",
                    ".cfi_endproc",
                    sym before,
                )
            }
            Hook { original: &ORIGINAL, code }
        },)+)*]
    };
}
pub(crate) use preludes;

impl Original {
    pub(crate) const fn new(name: &'static CStr) -> Self {
        Self { name, may_be_replaced: true, code: OnceLock::new() }
    }

    /// The C library's own, whatever the program has put in its place.
    pub(crate) const fn own(name: &'static CStr) -> Self {
        Self { name, may_be_replaced: false, code: OnceLock::new() }
    }

    pub(crate) fn get(&self) -> Option<Function> {
        // SAFETY: the C library is loaded, and each of these functions takes and returns integers.
        *self.code.get_or_init(|| unsafe {
            let library = libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            let [first, own] =
                [libc::RTLD_DEFAULT, library].map(|it| libc::dlsym(it, self.name.as_ptr()));
            // What the executable has under the name may be only a jump to the hook.
            let executable = object_of(libc::getauxval(libc::AT_PHDR) as usize).dli_fbase;
            let is_replaced =
                self.may_be_replaced && object_of(first.addr()).dli_fbase != executable;
            mem::transmute::<*mut c_void, Option<Function>>(if is_replaced { first } else { own })
        })
    }
}

impl Intercepted {
    /// # Safety
    /// The function can be called with these `arguments`, for as long as the result is kept.
    pub(crate) unsafe fn new(original: &'static Original, arguments: [u64; 7]) -> Self {
        Self { original, arguments }
    }

    /// Those that the function does not have are garbage.
    pub(crate) fn arguments(self) -> [u64; 7] {
        self.arguments
    }

    /// The same call with a pointer to `value` as the argument at `index`.
    ///
    /// # Safety
    /// The function only reads a `T` there.
    pub(crate) unsafe fn proceed_with<T>(mut self, index: usize, value: &T) -> i64 {
        self.arguments[index] = ptr::from_ref(value).expose_provenance() as u64;
        self.proceed()
    }

    /// Lets the C library do it.
    pub(crate) fn proceed(self) -> i64 {
        let original = self.original.get().expect("only a function that exists is hooked");
        let [a, b, c, d, e, f, g] = self.arguments;
        // SAFETY: the caller of `new` has promised it.
        unsafe { original(a, b, c, d, e, f, g) }
    }
}

/// Gives the address that calls of the function with this name are to go to, if any.
type Replacement<'a> = &'a dyn Fn(&CStr) -> Option<usize>;

/// Has the program, and every library but this one, call the hooks. Says whether any library was new.
///
/// It takes the loader's lock, so the caller must hold none that a library's initializer could need.
pub(crate) fn redirect_imports(tables: &[&[Hook]]) -> bool {
    static REDIRECTED: AtomicU64 = AtomicU64::new(0);
    let mut loads = 0;
    each_object(&mut |object| {
        loads = object.dlpi_adds;
        false
    });
    if REDIRECTED.load(Relaxed) == loads {
        return false;
    }
    let hooks = tables.iter().copied().flatten().filter(|hook| hook.original.get().is_some());
    let hooks = BTreeMap::from_iter(hooks.map(|hook| (hook.original.name, hook.code as usize)));
    // A library is listed before it is relocated. This waits for any that another thread is loading.
    object_of(redirect_imports as *const () as usize);
    let mut is_current = true;
    each_object(&mut |object| {
        is_current = object.dlpi_adds == loads;
        // SAFETY: each hook does what its original does, and nothing is unloaded during the search.
        is_current.then(|| unsafe { redirect(object, &|name| hooks.get(name).copied()) });
        is_current
    });
    is_current.then(|| REDIRECTED.store(loads, Relaxed));
    true
}

fn at<T>(address: u64) -> *mut T {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// # Safety
/// `slot` is in a page of data, and holds a function that can be replaced by this one.
unsafe fn patch(slot: u64, function: usize) {
    // SAFETY: the caller has promised it.
    unsafe {
        if libc::mprotect(at(slot & !0xfff), 1, libc::PROT_READ | libc::PROT_WRITE) == 0 {
            at::<usize>(slot).write_volatile(function);
        }
    }
}

/// Visits the program and its libraries, for as long as `visit` says so.
fn each_object(mut visit: &mut dyn FnMut(&dl_phdr_info) -> bool) {
    unsafe extern "C" fn next(object: *mut dl_phdr_info, _: usize, data: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the data is the visitor.
        (!unsafe { (*data.cast::<&mut dyn FnMut(&dl_phdr_info) -> bool>())(&*object) }).into()
    }
    // SAFETY: the function takes this data.
    unsafe { libc::dl_iterate_phdr(Some(next), (&raw mut visit).cast()) };
}

/// The executable or library that holds `address`.
pub(super) fn object_of(address: usize) -> libc::Dl_info {
    // SAFETY: it takes any address, and zeros are a valid `Dl_info`.
    unsafe {
        let mut info = mem::zeroed();
        libc::dladdr(ptr::without_provenance(address), &mut info);
        info
    }
}

/// Whether the code at `address` is the C library's.
pub(super) fn is_in_c_library(address: usize) -> bool {
    let known = libc::gnu_get_libc_version as *const () as usize;
    object_of(address).dli_fbase == object_of(known).dli_fbase
}

/// The start of the function that has the code at `address`, or 0. It allocates nothing.
pub(super) fn function_of(address: usize) -> usize {
    unsafe extern "C" {
        safe fn _Unwind_FindEnclosingFunction(return_address: usize) -> usize;
    }
    _Unwind_FindEnclosingFunction(address + 1)
}

/// # Safety
/// `object` stays loaded, and each replacement can be called as the function that it replaces.
unsafe fn redirect(object: &dl_phdr_info, replacement: Replacement<'_>) -> Option<()> {
    let base = object.dlpi_addr;
    // SAFETY: the loader has mapped the headers and the tables that they lead to, and has used them all.
    unsafe {
        let headers = slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        let own = (redirect as *const () as u64).wrapping_sub(base);
        let is_own = |it: &libc::Elf64_Phdr| (it.p_vaddr..it.p_vaddr + it.p_memsz).contains(&own);
        if headers.iter().filter(|it| it.p_type == PT_LOAD).any(is_own) {
            return None;
        }
        let dynamic = headers.iter().find(|it| it.p_type == PT_DYNAMIC)?;
        let entries: &[[u64; 2]] =
            slice::from_raw_parts(at(base + dynamic.p_vaddr), dynamic.p_memsz as usize / 16);
        let value =
            |tag| Some(entries.iter().take_while(|it| it[0] != 0).find(|it| it[0] == tag)?[1]);
        // The loader adds the base to these, unless the section is read-only.
        let address = |tag| value(tag).map(|it| if it < base { base + it } else { it });
        let (symbols, names) = (at::<Elf64_Sym>(address(DT_SYMTAB)?), address(DT_STRTAB)?);
        for (table, size) in [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)] {
            let Some((start, bytes)) = address(table).zip(value(size)) else { continue };
            let count = bytes as usize / size_of::<Elf64_Rela>();
            for relocation in slice::from_raw_parts(at::<Elf64_Rela>(start), count) {
                if !matches!(relocation.r_info as u32, R_X86_64_GLOB_DAT | R_X86_64_JUMP_SLOT) {
                    continue;
                }
                let symbol = &*symbols.add((relocation.r_info >> 32) as usize);
                let name = CStr::from_ptr(at(names + u64::from(symbol.st_name)));
                let (slot, is_import) = (base + relocation.r_offset, symbol.st_shndx == 0);
                replacement(name).filter(|_| is_import).inspect(|&function| patch(slot, function));
            }
        }
    }
    Some(())
}
