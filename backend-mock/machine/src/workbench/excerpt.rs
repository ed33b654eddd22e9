//! Shows the lines of source that a report names, as rustc does.

use std::env;
use std::io::{self, IsTerminal};
use std::ops::Range;

use annotate_snippets::renderer::{AnsiColor, Style as Ansi};
use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::Sources;

/// How reports are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// As text alone.
    Plain,
    /// With a terminal's escape sequences.
    Coloured,
}

impl Style {
    /// Coloured on a terminal, unless `NO_COLOR` or `CLICOLOR_FORCE` says otherwise.
    pub fn of_standard_error() -> Self {
        let is_set = |name| env::var_os(name).is_some_and(|it| !it.is_empty() && it != "0");
        let is_terminal =
            io::stderr().is_terminal() && env::var_os("TERM").is_none_or(|it| it != "dumb");
        if !is_set("NO_COLOR") && (is_terminal || is_set("CLICOLOR_FORCE")) {
            Self::Coloured
        } else {
            Self::Plain
        }
    }

    /// `text` after its `level`, such as "error".
    pub fn diagnostic(self, level: &str, text: &str) -> String {
        let colour = match level {
            "error" => AnsiColor::BrightRed,
            "warning" => AnsiColor::Yellow,
            _ => AnsiColor::BrightCyan,
        };
        let [level_style, bold] = match self {
            Self::Plain => [Ansi::new(); 2],
            Self::Coloured => [colour.on_default().bold(), Ansi::new().bold()],
        };
        let (title, rest) = text.split_at(text.find('\n').unwrap_or(text.len()));
        format!("{level_style}{level}{level_style:#}{bold}: {title}{bold:#}{rest}")
    }

    /// `report` with those of its `lines` whose files can be read, before any help. The first is where it was found.
    ///
    /// A line is labelled with the action in each detail that names it, such as "write".
    pub fn with_source(self, report: &str, lines: &[(String, u32)], sources: &Sources) -> String {
        let mut files = Vec::<(&str, String)>::new();
        for (file, _) in lines {
            if files.iter().all(|(known, _)| known != file) {
                files.extend(sources.read(file).map(|text| (&**file, text)));
            }
        }
        let snippets = files.iter().filter_map(|(file, text)| {
            let is_new = |&(index, line): &(usize, &(String, u32))| {
                line.0 == *file && !lines[..index].contains(line)
            };
            let annotation = |(index, (_, number)): (usize, &(String, u32))| {
                let kind =
                    if index == 0 { AnnotationKind::Primary } else { AnnotationKind::Context };
                Some(kind.span(span_of(text, *number)?).label(label(report, file, *number)))
            };
            let annotations =
                Vec::from_iter(lines.iter().enumerate().filter(is_new).filter_map(annotation));
            (!annotations.is_empty())
                .then(|| Snippet::source(text).path(*file).annotations(annotations))
        });
        let group = Group::with_level(Level::ERROR).elements(snippets);
        if group.is_empty() {
            return report.to_owned();
        }
        let renderer = if self == Self::Plain { Renderer::plain() } else { Renderer::styled() };
        let (details, help) = report.split_at(report.find("\nhelp: ").unwrap_or(report.len()));
        format!("{details}\n{}{help}", renderer.render(&[group]))
    }
}

/// The bytes of the line with that `number`, without the space around it.
fn span_of(text: &str, number: u32) -> Option<Range<usize>> {
    let line = text.lines().nth(number.checked_sub(1)? as usize)?.trim();
    let start = line.as_ptr().addr() - text.as_ptr().addr();
    Some(start..start + line.len())
}

fn label(report: &str, file: &str, number: u32) -> Option<String> {
    let (place, mut words) = (format!(" {file}:{number}"), Vec::new());
    for detail in report.lines().skip(1) {
        let mut rests = detail.split(&place).skip(1);
        if rests.any(|rest| !rest.starts_with(|next: char| next.is_ascii_digit())) {
            let end = [" by ", " at "].into_iter().filter_map(|word| detail.find(word)).min();
            words.extend(end.map(|end| detail[..end].trim()).filter(|it| !words.contains(it)));
        }
    }
    (!words.is_empty()).then(|| words.join(" and "))
}
