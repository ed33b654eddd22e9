//! C++ symbols, as their authors wrote them.

use twinhal_base::demangle;
pub(crate) use twinhal_base::demangle::name as readable;

/// The `tile` of `_ZZ6kernelE4tile`, which is how C++ names a variable declared in a function.
pub(super) fn variable_name(symbol: &str) -> String {
    let name = readable(symbol);
    let own = name.rsplit_once("::").filter(|_| symbol.starts_with("_ZZ"));
    own.map_or(&*name, |(_, own)| own).to_owned()
}

/// Whether `name` is `symbol` or its C++ name, with or without its parameters. Without template
/// arguments it stands for every instance. Spaces do not count.
pub(crate) fn is_named(symbol: &str, name: &str) -> bool {
    let (short, full) = (readable(symbol), demangle::signature(symbol));
    let template = short.split('<').next().unwrap_or_default();
    [symbol, &short, &full, template]
        .iter()
        .any(|form| form.replace(' ', "") == name.replace(' ', ""))
}
