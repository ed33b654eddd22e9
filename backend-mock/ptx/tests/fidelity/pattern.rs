//! Expands a pattern of `families` into the forms that it stands for.
//!
//! `<a|b>` is a choice. `<T=a|b>` is a choice with a name, which a later `<T>` repeats.
//! Alternatives may be tuples: after `<T=a/x|b/y>`, which stands for the first parts, `<T/1>` is
//! `x` or `y`. `<#NAME>` and `<T=#NAME>` take their alternatives from [`LISTS`].

const LISTS: &[(&str, &str)] = &[
    ("INT", "u16|u32|u64|s16|s32|s64"),
    ("INT32", "u32|s32"),
    ("CHAINED", "u32|u64|s32|s64"),
    ("BITS", "b16|b32|b64"),
    ("HALF", "f16|f16x2|bf16|bf16x2"),
    ("FLOAT", "f16|f16x2|bf16|bf16x2|f32|f64"),
    ("SCALAR", "b16|b32|b64|u16|u32|u64|s16|s32|s64|f32|f64"),
    ("ANY", "b16|b32|b64|u16|u32|u64|s16|s32|s64|u16x2|s16x2|f16|f16x2|bf16|bf16x2|f32|f64"),
    ("NUMBER", "u8|u16|u32|u64|s8|s16|s32|s64|f16|bf16|f32|f64"),
    ("ROUND", "|.rn|.rz|.rm|.rp"),
    ("ORDER", "eq|ne|lt|le|gt|ge"),
    ("COMPARE", "eq|ne|lt|le|gt|ge|lo|ls|hi|hs|equ|neu|ltu|leu|gtu|geu|num|nan"),
];

pub(crate) fn expand(pattern: &str) -> Vec<String> {
    let Some((before, rest)) = pattern.split_once('<') else { return vec![pattern.to_owned()] };
    let (choice, after) = rest.split_once('>').expect("a choice ends with `>`");
    let (name, alternatives) = match choice.split_once('=') {
        Some((name, alternatives)) if matches!(name.as_bytes(), [b'A'..=b'Z']) => {
            (name, alternatives)
        }
        _ => ("?", choice),
    };
    let alternatives = alternatives.strip_prefix('#').map_or(alternatives, |list| {
        LISTS
            .iter()
            .find(|(name, _)| *name == list)
            .unwrap_or_else(|| panic!("no list is named {list}"))
            .1
    });
    let expand_with = |alternative: &str| {
        let parts: Vec<_> = alternative.split('/').collect();
        let mut text =
            format!("{before}{}{after}", parts[0]).replace(&format!("<{name}>"), parts[0]);
        for (index, part) in parts.iter().enumerate().skip(1) {
            text = text.replace(&format!("<{name}/{index}>"), part);
        }
        expand(&text)
    };
    alternatives.split('|').flat_map(expand_with).collect()
}
