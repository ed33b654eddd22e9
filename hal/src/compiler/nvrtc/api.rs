//! NVRTC's C functions, and a safe handle to one of its programs.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use crate::backend::library::{Status, entry_points};
use crate::compiler::Source;
use crate::{Error, ErrorKind, Result};

type Handle = *mut c_void;
type Strings = *const *const c_char;

entry_points! {
    pub(super) struct Api {
        required {
            fn nvrtcVersion(major: *mut c_int, minor: *mut c_int);
            fn nvrtcGetErrorString(status: c_int) -> *const c_char;
            fn nvrtcGetNumSupportedArchs(count: *mut c_int);
            fn nvrtcGetSupportedArchs(architectures: *mut c_int);
            fn nvrtcCreateProgram(
                program: *mut Handle,
                text: *const c_char,
                name: *const c_char,
                header_count: c_int,
                header_texts: Strings,
                header_names: Strings,
            );
            fn nvrtcDestroyProgram(program: *mut Handle);
            fn nvrtcAddNameExpression(program: Handle, expression: *const c_char);
            fn nvrtcCompileProgram(program: Handle, option_count: c_int, options: Strings);
            fn nvrtcGetLoweredName(program: Handle, expression: *const c_char, name: *mut *const c_char);
            fn nvrtcGetProgramLogSize(program: Handle, size: *mut usize);
            fn nvrtcGetProgramLog(program: Handle, log: *mut c_char);
            fn nvrtcGetPTXSize(program: Handle, size: *mut usize);
            fn nvrtcGetPTX(program: Handle, ptx: *mut c_char);
            fn nvrtcGetCUBINSize(program: Handle, size: *mut usize);
            fn nvrtcGetCUBIN(program: Handle, cubin: *mut c_char);
        }
    }
}

impl Api {
    pub(super) fn check(&self, status: Status) -> Result<()> {
        status.check(|Status { function, code }| {
            // SAFETY: NVRTC has a static string for every number.
            let name = unsafe { CStr::from_ptr(self.nvrtcGetErrorString(code)) };
            Error::new(ErrorKind::Backend, format!("{function} failed"))
                .with_native(code.into(), name.to_string_lossy().into_owned())
        })
    }
}

/// Strings, with the array of pointers that C takes them as.
pub(super) struct CStrings {
    pub(super) strings: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl CStrings {
    pub(super) fn new(texts: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Self> {
        let strings = texts.into_iter().map(|text| CString::new(text.as_ref()));
        let strings: Vec<_> = strings
            .collect::<Result<_, _>>()
            .map_err(|_| Error::invalid("the name of a file or directory has a NUL byte"))?;
        Ok(Self { pointers: strings.iter().map(|string| string.as_ptr()).collect(), strings })
    }

    fn count(&self) -> c_int {
        self.pointers.len().try_into().unwrap_or(c_int::MAX)
    }
}

/// A live `nvrtcProgram`.
pub(super) struct Program<'a> {
    api: &'a Api,
    handle: Handle,
}

pub(super) type GetSize = unsafe fn(&Api, Handle, *mut usize) -> Status;
pub(super) type GetBytes = unsafe fn(&Api, Handle, *mut c_char) -> Status;

impl<'a> Program<'a> {
    pub(super) fn new(api: &'a Api, source: &Source) -> Result<Self> {
        let main = CStrings::new([&source.text, source.path.as_os_str().as_encoded_bytes()])?;
        let texts = CStrings::new(source.headers.iter().map(|header| &header.text))?;
        let names = CStrings::new(source.headers.iter().map(|header| &header.name))?;
        let mut handle = ptr::null_mut();
        // SAFETY: the strings end in NUL and outlive the call, and both arrays have that count.
        api.check(unsafe {
            api.nvrtcCreateProgram(
                &mut handle,
                main.pointers[0],
                main.pointers[1],
                texts.count(),
                texts.pointers.as_ptr(),
                names.pointers.as_ptr(),
            )
        })?;
        Ok(Self { api, handle })
    }

    pub(super) fn compile(&self, instances: &CStrings, options: &CStrings) -> Result<Status> {
        let Self { api, handle } = *self;
        for &instance in &instances.pointers {
            // SAFETY: the program is live, and the string ends in NUL.
            api.check(unsafe { api.nvrtcAddNameExpression(handle, instance) })?;
        }
        // SAFETY: the program is live, and the array has that count of strings.
        Ok(unsafe { api.nvrtcCompileProgram(handle, options.count(), options.pointers.as_ptr()) })
    }

    pub(super) fn bytes(&self, get_size: GetSize, get_bytes: GetBytes) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is live.
        self.api.check(unsafe { get_size(self.api, self.handle, &mut size) })?;
        let mut bytes = vec![0_u8; size];
        // SAFETY: the buffer has the size that NVRTC asked for.
        self.api.check(unsafe { get_bytes(self.api, self.handle, bytes.as_mut_ptr().cast()) })?;
        Ok(bytes)
    }

    pub(super) fn text(&self, get_size: GetSize, get_bytes: GetBytes) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(get_size, get_bytes)?).replace('\0', ""))
    }

    pub(super) fn symbol(&self, instance: &CStr) -> Result<String> {
        let mut name = ptr::null();
        // SAFETY: the program is live, and after a success `name` is a string that it owns.
        unsafe {
            let status = self.api.nvrtcGetLoweredName(self.handle, instance.as_ptr(), &mut name);
            self.api.check(status)?;
            Ok(CStr::from_ptr(name).to_string_lossy().into_owned())
        }
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is live, and is not used again.
        _ = unsafe { self.api.nvrtcDestroyProgram(&mut self.handle) };
    }
}
