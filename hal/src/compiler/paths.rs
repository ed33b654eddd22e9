//! Taking this machine's directories out of PTX line information.

use std::fmt::Write;
use std::path::{Path, PathBuf};

/// Makes each `.file` path relative to the innermost of `roots` that holds it.
///
/// The compilers write absolute paths, which would differ between machines and checkouts.
pub(super) fn make_relative(ptx: &str, roots: &[PathBuf]) -> String {
    let mut prefixes: Vec<_> = roots.iter().filter_map(|root| prefix(root)).collect();
    prefixes.sort_by_key(|prefix| std::cmp::Reverse(prefix.len()));
    let mut result = String::with_capacity(ptx.len());
    for line in ptx.split_inclusive('\n') {
        match line.trim_start().starts_with(".file").then(|| line.split_once('"')).flatten() {
            Some((directive, path)) => {
                let path = path.replace("/./", "/").replace("//", "/");
                let relative = prefixes.iter().find_map(|prefix| path.strip_prefix(prefix));
                _ = write!(result, "{directive}\"{}", relative.unwrap_or(&path));
            }
            None => result.push_str(line),
        }
    }
    result
}

/// How paths under `root` start, inside a PTX string.
fn prefix(root: &Path) -> Option<String> {
    let root = std::path::absolute(root).ok().filter(|root| root.parent().is_some())?;
    Some(escaped(&root.join("")))
}

/// `path` as the inside of a string literal, which PTX and C++ spell alike.
pub(super) fn escaped(path: &Path) -> String {
    let mut text = String::new();
    for &byte in path.as_os_str().as_encoded_bytes() {
        match byte {
            b'"' | b'\\' => text.extend(['\\', byte.into()]),
            b' '..=b'~' => text.push(byte.into()),
            _ => _ = write!(text, "\\{byte:03o}"),
        }
    }
    text
}
