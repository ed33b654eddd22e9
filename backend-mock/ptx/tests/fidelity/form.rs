//! Wraps a form in a kernel that feeds it operands and keeps its results.
//!
//! A form is a few PTX statements in which `$kind` is a fresh input and `=kind` a fresh output (see
//! `operands` for the kinds), and `*4` after either makes a list of four. A form may also use the
//! temporaries `%t16`, `%t32`, `%u32`, `%t64` and `%p`, and the addresses in [`ADDRESSES`].
//!
//! `&kind` is an input that becomes an output. A form that starts with `kind in tiles:` is a `wgmma`, whose
//! shared memory holds such values, and which has the descriptors of [`descriptors`].

use crate::operands::{Element, Kind};

/// The targets at which instructions were added, and the oldest that `ptxas` knows.
pub(crate) const TARGETS: &[&str] =
    &["50", "53", "60", "61", "70", "72", "75", "80", "86", "89", "90", NEWEST];
pub(crate) const NEWEST: &str = "90a";
pub(crate) const BLOCK: usize = 128;
/// The bytes of scratch memory that each thread has, both shared and global.
pub(crate) const SCRATCH: usize = 128;

/// Gives each thread its case, and its place in the columns.
const PROLOGUE: &str = "\
    .reg .pred %p; .reg .b16 %t16; .reg .b32 %t32, %u32, %case, %index; \
    .reg .b64 %t64, %in, %out; \
    mov.u32 %index, %tid.x; mov.u32 %case, %ctaid.x; mad.lo.u32 %case, %case, 128, %index; \
    ld.param.u64 %in, [inputs]; mad.wide.u32 %in, %case, 8, %in; \
    ld.param.u64 %out, [outputs]; mad.wide.u32 %out, %case, 8, %out;";

/// Defines the addresses that a form may use. `%cell` is a thread's global scratch memory and
/// `%area` its warp's. `%slot` and `%tile` are the same in shared memory. `%row` is 16 bytes for
/// each lane, scattered over the tile, and `%generic` is their generic address.
const ADDRESSES: &str = "\
    .shared .align 1024 .b8 tiles[16384]; \
    .reg .b32 %slot, %tile, %row; .reg .b64 %scratch, %cell, %area, %generic; \
    mov.u32 %tile, tiles; mad.lo.u32 %slot, %index, 128, %tile; \
    and.b32 %index, %index, -32; mad.lo.u32 %tile, %index, 128, %tile; \
    mul.lo.u32 %row, %case, 1200; and.b32 %row, %row, 4080; add.u32 %row, %row, %tile; \
    cvt.u64.u32 %generic, %row; cvta.shared.u64 %generic, %generic; \
    ld.param.u64 %scratch, [scratch]; mad.wide.u32 %cell, %case, 128, %scratch; \
    and.b32 %index, %case, -32; mad.wide.u32 %area, %index, 128, %scratch;";

/// Defines `%none0` to `%wide3`: a descriptor for each swizzle, of each warp's tile.
fn descriptors() -> String {
    let mut text = String::from(".reg .b64 %base; mov.u64 %base, tiles; shr.u64 %base, %base, 4; ");
    let layouts = [
        ("none", 0, 128, 256),
        ("narrow", 3, 1024, 256),
        ("middle", 2, 2048, 512),
        ("wide", 1, 4096, 1024),
    ];
    for (name, swizzle, leading, stride) in layouts {
        text += &format!(".reg .b64 %{name}<4>; ");
        for tile in 0..4_u64 {
            let bits =
                swizzle << 62 | (stride / 16) << 32 | (leading / 16) << 16 | (tile * 4096 / 16);
            text += &format!("add.u64 %{name}{tile}, %base, {bits:#x}; ");
        }
    }
    text
}

pub(crate) fn header(target: &str) -> String {
    format!(".version 9.0\n.target sm_{target}\n.address_size 64\n")
}

#[derive(Clone, PartialEq)]
pub(crate) struct Form {
    pub(crate) text: String,
    pub(crate) inputs: Vec<Kind>,
    pub(crate) outputs: Vec<Kind>,
    /// `text` with registers in place of the operands.
    statements: String,
}

impl Form {
    pub(crate) fn new(text: String) -> Self {
        let mut source = format!("{text};");
        if let Some((kind, product)) = text.split_once(" in tiles: ") {
            let fill =
                (0..SCRATCH).step_by(8).map(|at| format!("st.shared.b64 [%slot+{at}], $~{kind}; "));
            source = format!(
                "{}{}fence.proxy.async; bar.sync 0; wgmma.fence.sync.aligned; {product}; \
                 wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
                descriptors(),
                String::from_iter(fill)
            );
        } else if ["%tile", "%row", "%generic"].iter().any(|name| text.contains(name)) {
            // A tile starts random, and its final contents count among the results.
            let offsets = (0..SCRATCH).step_by(8);
            let fill: String =
                offsets.clone().map(|at| format!("st.shared.b64 [%slot+{at}], $b64; ")).collect();
            let dump: String =
                offsets.map(|at| format!("ld.shared.b64 =b64, [%slot+{at}]; ")).collect();
            source = format!("{fill}bar.warp.sync -1; {source} bar.warp.sync -1; {dump}");
        }
        let mut form =
            Self { text, inputs: Vec::new(), outputs: Vec::new(), statements: String::new() };
        let (mut rest, mut moves) = (source.as_str(), String::new());
        while let Some(start) = rest.find(['$', '=', '&']) {
            form.statements += &rest[..start];
            let is_updated = rest[start..].starts_with('&');
            let (prefix, list) = if rest[start..].starts_with('$') {
                ('a', &mut form.inputs)
            } else {
                ('d', &mut form.outputs)
            };
            rest = &rest[start + 1..];
            let end =
                rest.find(|c: char| !c.is_ascii_alphanumeric() && !"~_*".contains(c)).unwrap();
            let (kind, count) = rest[..end].split_once('*').unwrap_or((&rest[..end], "1"));
            let registers: Vec<_> = (0..count.parse().unwrap())
                .map(|n: usize| format!("%{prefix}{}", list.len() + n))
                .collect();
            list.extend(registers.iter().map(|_| Kind::named(kind)));
            for register in registers.iter().filter(|_| is_updated) {
                moves += &format!("mov.b32 {register}, %a{}; ", form.inputs.len());
                form.inputs.push(Kind::named(kind));
            }
            form.statements += &registers.join(", ");
            rest = &rest[end..];
        }
        form.statements = moves + &form.statements + rest;
        form
    }

    /// The kernel `name(inputs, outputs, scratch)`, on one line. Thread `i` of `cases` reads and
    /// writes word `i` of each column of 64-bit words.
    pub(crate) fn kernel(&self, name: &str, cases: usize) -> String {
        let (mut before, mut after) = (String::new(), String::new());
        for (n, kind) in self.inputs.iter().enumerate() {
            let (bits, from) = (kind.register_bits(), format!("[%in+{}]", n * cases * 8));
            before += &match kind.element {
                Element::Predicate => format!(
                    ".reg .pred %a{n}; ld.global.b32 %index, {from}; setp.ne.u32 %a{n}, %index, 0; "
                ),
                _ => format!(".reg .b{bits} %a{n}; ld.global.b{bits} %a{n}, {from}; "),
            };
        }
        for (n, kind) in self.outputs.iter().enumerate() {
            let (bits, to) = (kind.register_bits(), format!("[%out+{}]", n * cases * 8));
            if kind.element == Element::Predicate {
                before += &format!(".reg .pred %d{n}; ");
                after += &format!("selp.u32 %index, 1, 0, %d{n}; st.global.b32 {to}, %index; ");
            } else {
                before += &format!(".reg .b{bits} %d{n}; ");
                after += &format!("st.global.b{bits} {to}, %d{n}; ");
            }
        }
        let statements = &self.statements;
        let addresses = if statements.contains('[') { ADDRESSES } else { "" };
        format!(
            ".visible .entry {name}(.param .u64 inputs, .param .u64 outputs, .param .u64 scratch) \
             {{ {PROLOGUE} {addresses} {before}{statements} {after}ret; }}\n"
        )
    }
}
