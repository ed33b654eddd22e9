//! The memory that one of the host's instructions is about to use. A signal's handler can ask.

use std::arch::x86_64::__cpuid_count;
use std::ops::Range;
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};
use std::{ptr, slice};

use iced_x86::{
    Decoder, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, Register,
    UsedMemory,
};
use libc::{REG_EFL, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, ucontext_t};

use super::Original;
use super::imports::function_of;

const MAX_LENGTH: usize = 15;
/// The bit of x86's flags that has string instructions go downwards.
const DIRECTION_FLAG: i64 = 0x400;

/// It has its room from the start.
static FACTORY: LazyLock<Mutex<InstructionInfoFactory>> =
    LazyLock::new(|| Mutex::new(InstructionInfoFactory::new()));
/// The addresses of the C library's functions that load whole vectors past the end of their input, and
/// whether each is told its length.
static SCANNERS: OnceLock<Vec<(usize, bool)>> = OnceLock::new();

/// The one that a thread is to run next.
pub(crate) struct Instruction<'a> {
    decoded: iced_x86::Instruction,
    context: &'a ucontext_t,
}

#[derive(Clone, Debug)]
pub(crate) struct Operand {
    pub bytes: Range<u64>,
    pub is_written: bool,
}

/// Call it before any signal needs an [`Instruction`]. It allocates.
pub(crate) fn prepare_decoder() {
    LazyLock::force(&FACTORY);
    _ = Decoder::new(64, &[], 0).decode();
}

/// It takes the loader's lock.
pub(crate) fn find_scanners() {
    #[rustfmt::skip]
    let names = [
        c"strlen", c"strnlen", c"strchr", c"strchrnul", c"strrchr", c"strstr", c"strspn", c"strcspn",
        c"strpbrk", c"strcmp", c"strncmp", c"strcasecmp_l", c"strncasecmp_l", c"strcpy", c"stpcpy",
        c"strncpy", c"stpncpy", c"strcat", c"strncat", c"memchr", c"memrchr", c"rawmemchr",
        c"wcslen", c"wcsnlen", c"wcschr", c"wcsrchr", c"wcscpy", c"wcscmp", c"wcsncmp", c"wmemchr",
    ];
    let bounded = [c"memcmp", c"__memcmpeq", c"wmemcmp"].map(|name| (name, true));
    let all = names.map(|name| (name, false)).into_iter().chain(bounded);
    let all = all.filter_map(|(name, it)| Some((Original::own(name).get()? as usize, it)));
    SCANNERS.get().is_none().then(|| SCANNERS.set(all.collect()));
}

impl<'a> Instruction<'a> {
    pub(crate) fn next_in(context: &'a ucontext_t) -> Self {
        let address = context.uc_mcontext.gregs[REG_RIP as usize] as usize;
        let decode = |length| {
            // SAFETY: code can be read, and this goes into the next page only if the instruction does.
            let code =
                unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), length) };
            Decoder::with_ip(64, code, address as u64, 0).decode()
        };
        let decoded = decode(MAX_LENGTH.min((!address & 0xfff) + 1));
        Self { decoded: if decoded.is_invalid() { decode(MAX_LENGTH) } else { decoded }, context }
    }

    pub(crate) fn address(&self) -> usize {
        self.decoded.ip() as usize
    }

    pub(crate) fn is_system_call(&self) -> bool {
        self.decoded.mnemonic() == Mnemonic::Syscall
    }

    /// Those whose bytes are certain, which a gather's are not.
    pub(crate) fn operands(&self) -> impl Iterator<Item = Operand> {
        let mut factory = FACTORY.lock().unwrap_or_else(PoisonError::into_inner);
        let info = factory.info_options(&self.decoded, InstructionInfoOptions::NO_REGISTER_USAGE);
        [0, 1].map(|index| self.operand(info.used_memory().get(index)?)).into_iter().flatten()
    }

    /// What the program surely needs of some `bytes` that this reads.
    pub(crate) fn needed(&self, bytes: Range<u64>) -> Option<Range<u64>> {
        let function = function_of(self.address());
        let Some(&(_, has_length)) = SCANNERS.get()?.iter().find(|it| it.0 == function) else {
            return Some(bytes);
        };
        // Only a load at one of its pointers is sure to start within the input.
        if ![REG_RDI, REG_RSI].iter().any(|&it| self.register(it) == bytes.start) {
            return has_length.then_some(bytes);
        }
        let length = if has_length { self.register(REG_RDX).max(1) } else { 1 };
        Some(bytes.start..bytes.end.min(bytes.start.saturating_add(length)))
    }

    fn operand(&self, used: &UsedMemory) -> Option<Operand> {
        use Mnemonic::*;
        let start = used.try_virtual_address(0, |register, _, _| self.value_of(register))?;
        let (size, mnemonic) = (self.decoded.memory_size(), self.decoded.mnemonic());
        let offsets = match mnemonic {
            _ if used.access() == OpAccess::NoMemAccess => return None,
            Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq | Maskmovq | Maskmovdqu
            | Vmaskmovdqu | Clflush | Clflushopt | Clwb => return None,
            Movsb | Movsw | Movsd | Movsq | Stosb | Stosw | Stosd | Stosq
                if self.decoded.is_string_instruction() && self.decoded.has_rep_prefix() =>
            {
                let ascends = self.register(REG_EFL) as i64 & DIRECTION_FLAG == 0;
                let count = self.register(REG_RCX).min(if ascends { u64::MAX } else { 1 });
                0..count.saturating_mul(size.size() as u64)
            }
            _ if self.decoded.op_mask() == Register::None => 0..used.memory_size().size() as u64,
            Vmovdqu8 | Vmovdqu16 | Vmovdqu32 | Vmovdqu64 | Vmovdqa32 | Vmovdqa64 | Vmovups
            | Vmovupd | Vmovaps | Vmovapd | Vpcmpb | Vpcmpub | Vpcmpeqb => {
                let (mask, element) = (self.mask(), size.element_size() as u64);
                let first = mask.trailing_zeros();
                let end = first + mask.unbounded_shr(first).trailing_ones();
                u64::from(first) * element..(u64::from(end) * element).min(size.size() as u64)
            }
            _ => return None,
        };
        let bytes = start.checked_add(offsets.start)?..start.checked_add(offsets.end)?;
        let is_written = !matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
        (!bytes.is_empty()).then_some(Operand { bytes, is_written })
    }

    fn register(&self, index: i32) -> u64 {
        self.context.uc_mcontext.gregs[index as usize] as u64
    }

    fn value_of(&self, register: Register) -> Option<u64> {
        use libc::*;
        #[rustfmt::skip]
        const BY_NUMBER: [i32; 16] = [
            REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
            REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
        ];
        match register {
            Register::CS | Register::DS | Register::ES | Register::SS => Some(0),
            _ => register.is_gpr64().then(|| self.register(BY_NUMBER[register.number()])),
        }
    }

    /// Its AVX-512 mask, from the state that the system has saved as `xsave` does.
    fn mask(&self) -> u64 {
        const COMPONENT: u32 = 5;
        const COMPONENTS_IN_USE: usize = 512;
        #[allow(unused_unsafe, reason = "newer compilers know that it is safe")]
        // SAFETY: a processor with masks has this leaf.
        static MASKS: LazyLock<u32> =
            LazyLock::new(|| unsafe { __cpuid_count(0xd, COMPONENT).ebx });
        let state = self.context.uc_mcontext.fpregs.cast::<u64>();
        // SAFETY: the state has a header, and each component that is in use.
        let read = |offset| unsafe { state.byte_add(offset).read() };
        match read(COMPONENTS_IN_USE) >> COMPONENT & 1 {
            0 => 0,
            _ => read(*MASKS as usize + size_of::<u64>() * self.decoded.op_mask().number()),
        }
    }
}
