//! Stand-ins for the standard headers, which real kernels include and NVRTC lacks.

use std::sync::LazyLock;

use super::source::Header;

/// The stand-in that every compilation includes first.
pub(super) const PRELUDE: &str = "twinhal_prelude.h";

/// Each text, with the names that it answers to.
const WRITTEN: &[(&[&str], &str)] = &[
    (&[PRELUDE], include_str!("prelude.h")),
    (&["algorithm"], include_str!("algorithm.h")),
    (&["assert.h", "cassert", "stdbool.h", "time.h", "ctime"], "// Built into NVRTC.\n"),
    (&["float.h", "cfloat"], include_str!("float.h")),
    (&["inttypes.h", "cinttypes"], include_str!("inttypes.h")),
    (&["limits.h", "climits"], include_str!("limits.h")),
    (&["math.h", "cmath"], include_str!("math.h")),
    (&["stddef.h", "cstddef"], include_str!("stddef.h")),
    (&["stdint.h", "cstdint"], include_str!("stdint.h")),
    (&["stdio.h", "cstdio"], include_str!("stdio.h")),
    (&["stdlib.h", "cstdlib"], include_str!("stdlib.h")),
    (&["string.h", "cstring"], include_str!("string.h")),
    (&["sys/types.h"], include_str!("types.h")),
];

/// The C++ headers that the toolkit has under `cuda/std`, which need only another namespace.
const FORWARDED: &[&str] = &[
    "array",
    "bit",
    "complex",
    "functional",
    "initializer_list",
    "limits",
    "tuple",
    "type_traits",
    "utility",
];

/// All the stand-ins.
pub(super) static HEADERS: LazyLock<Vec<Header>> = LazyLock::new(|| {
    let mut headers = Vec::new();
    let mut add = |name: &str, text: String| {
        let text = format!("#pragma once\n{text}").into();
        headers.push(Header { name: name.to_owned(), text });
    };
    for (names, text) in WRITTEN {
        add(names[0], (*text).to_owned());
        names[1..].iter().for_each(|alias| add(alias, format!("#include \"{}\"\n", names[0])));
    }
    for name in FORWARDED {
        let export = "namespace std { using namespace ::cuda::std; }";
        add(name, format!("#include <cuda/std/{name}>\n{export}\n"));
    }
    headers
});
