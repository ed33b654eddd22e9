//! Links separately compiled PTX into one module, as text.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use super::Module;
use super::cursor::Parser;
use super::lexer::{Kind, Lexer};
use crate::error::{Error, Result};

/// What the labels of the functions' names in `.debug_str` start with.
const NAME_LABEL: &str = "$L__info_string";

/// Of the items with one name, the greatest is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    Declaration,
    Weak,
    Strong,
}

/// Something at the top level of a unit.
#[derive(Debug)]
struct Item<'a> {
    text: &'a str,
    line: u32,
    /// What it declares. A directive such as `.file` has none.
    names: Vec<&'a str>,
    is_public: bool,
    is_function: bool,
    is_kernel: bool,
    strength: Strength,
}

#[derive(Debug)]
struct Unit<'a> {
    header: Module<'a>,
    items: Vec<Item<'a>>,
    /// More than the index of any of its files.
    file_count: u32,
}

/// One module with the functions and variables of all `units`. Each `.extern` becomes the `.visible` or
/// `.weak` of its name, if there is one, and a private name that another unit also has gets a suffix.
pub fn link(units: &[impl AsRef<str>]) -> Result<String> {
    let units = units.iter().map(|text| Unit::parse(text.as_ref())).collect::<Result<Vec<_>>>()?;
    let headers = units.iter().map(|unit| &unit.header);
    let version = headers.clone().map(|it| it.version).max();
    let target = headers.clone().max_by_key(|it| (it.architecture, it.target)).map(|it| it.target);
    let (version, target) =
        version.zip(target).ok_or_else(|| Error::invalid_ptx(1, "there is no PTX to link"))?;
    let debug = if headers.clone().any(|it| it.is_debug_build) { ", debug" } else { "" };

    let mut owners = HashMap::<&str, HashSet<usize>>::new();
    for (index, unit) in units.iter().enumerate() {
        let names = unit.items.iter().flat_map(|item| &item.names);
        names.for_each(|name| _ = owners.entry(name).or_default().insert(index));
    }
    // Functions are declared before the variables, as an initializer may take the address of one.
    let [mut declarations, mut variables, mut functions] = [const { String::new() }; 3];
    let (mut first_file, chosen) = (0_u32, choose(&units)?);
    for (index, unit) in units.iter().enumerate() {
        let private = unit.items.iter().filter(|item| !item.is_public).flat_map(|item| &item.names);
        let clashing = HashSet::from_iter(private.copied().filter(|name| owners[name].len() > 1));
        let rewrite = |text| rewrite(text, &clashing, index, first_file);
        for item in unit.items.iter().filter(|item| item.is_kept(index, &chosen)) {
            let text = rewrite(item.text)?;
            match (item.is_function, item.strength) {
                (true, Strength::Declaration) => declarations += &text,
                (false, _) if !item.names.is_empty() => variables += &text,
                _ => functions += &text,
            }
            if item.is_function && !item.is_kernel && item.strength > Strength::Declaration {
                declarations += &(rewrite(before_body(item.text)?)? + ";\n");
            }
        }
        first_file = first_file.saturating_add(unit.file_count);
    }
    Ok(format!(
        ".version {version}\n.target {target}{debug}\n.address_size 64\n{declarations}{variables}{functions}"
    ))
}

/// The symbols that `unit` defines, and that no unit which is linked with it may define too.
pub fn exports(unit: &str) -> Result<Vec<&str>> {
    let items = Unit::parse(unit)?.items.into_iter();
    let exported = items.filter(|item| item.is_public && item.strength == Strength::Strong);
    Ok(exported.flat_map(|item| item.names).collect())
}

/// A symbol, and for a private one its unit.
type Key<'a> = (&'a str, Option<usize>);

/// The item that each symbol means.
fn choose<'a>(units: &'a [Unit<'a>]) -> Result<HashMap<Key<'a>, &'a Item<'a>>> {
    let mut chosen = HashMap::<_, &Item<'_>>::new();
    for (index, unit) in units.iter().enumerate() {
        for (item, key) in unit.items.iter().filter_map(|item| Some((item, item.key(index)?))) {
            let best = chosen.entry(key).or_insert(item);
            if !std::ptr::eq(*best, item) && best.strength.min(item.strength) == Strength::Strong {
                let message = format!("`{:.60}` is defined more than once", key.0);
                return Err(Error::invalid_ptx(item.line, message));
            }
            if item.strength > best.strength {
                *best = item;
            }
        }
    }
    Ok(chosen)
}

impl<'a> Unit<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let mut parser = Parser::new(text)?;
        let (mut header, mut items) = (parser.header()?, Vec::new());
        while parser.next.kind != Kind::End {
            let first = parser.next;
            parser.item(&mut header)?;
            let text = &text[offset(text, first.text)..offset(text, parser.next.text)];
            let function = header.functions.pop();
            let mut names = Vec::from_iter(header.variables.drain(..).map(|it| it.name));
            names.extend(function.as_ref().map(|it| it.name));
            let strength = match first.text {
                _ if function.as_ref().is_some_and(|it| it.body.is_none()) => Strength::Declaration,
                ".extern" => Strength::Declaration,
                ".weak" | ".common" => Strength::Weak,
                _ => Strength::Strong,
            };
            // Of the sections, instructions refer only to this one.
            if !first.text.ends_with("section") || before_body(text)?.contains(".debug_str") {
                items.push(Item {
                    text,
                    line: first.line,
                    names,
                    is_public: matches!(first.text, ".extern" | ".visible" | ".weak" | ".common"),
                    is_function: function.is_some(),
                    is_kernel: function.is_some_and(|it| it.is_kernel),
                    strength,
                });
            }
        }
        let file_count =
            parser.files.iter().map(|file| file.0.saturating_add(1)).max().unwrap_or(0);
        Ok(Self { header, items, file_count })
    }
}

impl<'a> Item<'a> {
    fn key(&self, unit: usize) -> Option<Key<'a>> {
        Some((self.names.first()?, (!self.is_public).then_some(unit)))
    }

    fn is_kept(&self, unit: usize, chosen: &HashMap<Key<'_>, &Item<'_>>) -> bool {
        self.key(unit).is_none_or(|key| std::ptr::eq(chosen[&key], self))
    }
}

/// Where in `text` a `part` of it starts.
fn offset(text: &str, part: &str) -> usize {
    part.as_ptr().addr() - text.as_ptr().addr()
}

fn before_body(text: &str) -> Result<&str> {
    let mut lexer = Lexer::new(text);
    loop {
        let token = lexer.token()?;
        if token.text == "{" || token.kind == Kind::End {
            return Ok(&text[..offset(text, token.text)]);
        }
    }
}

/// Gives the `clashing` names the `unit`'s suffix, and numbers its files from `first_file` on.
fn rewrite(text: &str, clashing: &HashSet<&str>, unit: usize, first_file: u32) -> Result<String> {
    let (mut lexer, mut result, mut copied, mut previous) =
        (Lexer::new(text), String::new(), 0, "");
    loop {
        let token = lexer.token()?;
        let (start, name) =
            (offset(text, token.text), token.text.split('.').next().unwrap_or_default());
        let file =
            matches!(previous, ".file" | ".loc" | "inlined_at").then(|| token.text.parse::<u64>());
        if token.kind == Kind::End {
            return Ok(result + &text[copied..start] + "\n");
        } else if let Some(Ok(file)) = file {
            _ = write!(
                result,
                "{}{}",
                &text[copied..start],
                file.saturating_add(first_file.into())
            );
            copied = start + token.text.len();
        } else if token.kind == Kind::Word
            && (clashing.contains(name) || name.starts_with(NAME_LABEL))
        {
            _ = write!(result, "{}{name}$unit{unit}", &text[copied..start]);
            copied = start + name.len();
        }
        previous = token.text;
    }
}
