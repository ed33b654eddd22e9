//! Findings in the formats that programs and CI services read.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, iter};

use clap::ValueEnum;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::{Value, json};
use twinhal::Result;
use twinhal_machine::{Sources, Style};

use crate::exit::{print_diagnostic, print_line};
use crate::file::Transaction;

/// That of `--format json`.
const VERSION: u32 = 1;

/// What has to be escaped in the path of a URI.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'_').remove(b'-');

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Findings for CI")]
pub(crate) struct Reporting {
    /// Also prints all the findings in this format at the end, on standard output
    #[arg(long)]
    format: Option<Format>,
    /// Writes them to a file instead, apart from what the program prints
    #[arg(long, value_name = "FILE", requires = "format")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    /// One object, with a `version` and the `findings`
    Json,
    /// SARIF 2.1.0, for code scanning
    Sarif,
    /// Annotations of GitHub Actions
    Github,
}

#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    /// A name that never changes, such as `out_of_bounds`.
    pub kind: String,
    /// All that is printed for people.
    pub message: String,
    /// Where it was found, and then the other lines that it names.
    pub locations: Vec<Location>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Location {
    file: PathBuf,
    line: u32,
}

impl Finding {
    /// One that is printed at once, after a `prefix` and with the source of its `lines`.
    pub(crate) fn print(
        kind: &str,
        prefix: &str,
        message: String,
        lines: &[(String, u32)],
        sources: &Sources,
    ) -> Self {
        let report = Style::of_standard_error().with_source(&message, lines, sources);
        print_diagnostic("error", format_args!("{prefix}{report}"));
        let locations = lines.iter().map(|(file, line)| Location::new(file, *line)).collect();
        Self { kind: kind.into(), message, locations }
    }
}

impl Location {
    /// CI services know files by their paths in the checkout, which is the working directory.
    pub(crate) fn new(file: &str, line: u32) -> Self {
        let (file, directory) = (Path::new(file), env::current_dir().unwrap_or_default());
        Self { file: file.strip_prefix(directory).unwrap_or(file).into(), line }
    }

    fn sarif(&self) -> Value {
        let scheme = if self.file.is_absolute() { "file://" } else { "" };
        let uri =
            format!("{scheme}{}", utf8_percent_encode(&self.file.to_string_lossy(), RESERVED));
        let region = json!({ "startLine": self.line.max(1) });
        json!({ "physicalLocation": { "artifactLocation": { "uri": uri }, "region": region } })
    }
}

impl Reporting {
    /// The option that writes a file, with that file.
    pub(crate) fn file(&self) -> Option<(&'static str, &Path)> {
        Some(("--output", self.output.as_deref()?))
    }

    /// Writes a document even if there are no `findings`, so that an earlier one does not stay.
    pub(crate) fn write(&self, findings: &[Finding]) -> Result<()> {
        let text = match self.format {
            None => return Ok(()),
            Some(Format::Json) => json!({ "version": VERSION, "findings": findings }).to_string(),
            Some(Format::Sarif) => sarif(findings).to_string(),
            Some(Format::Github) => Vec::from_iter(findings.iter().map(annotation)).join("\n"),
        };
        let Some(path) = &self.output else { return print_line(text) };
        let mut files = Transaction::default();
        files.write(path, text + "\n");
        files.commit()
    }
}

fn sarif(findings: &[Finding]) -> Value {
    let result = |Finding { kind, message, locations }: &Finding| {
        // In a message, brackets make links and braces make placeholders.
        let text = message.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
        let text = text.replace('{', "{{").replace('}', "}}");
        let with_id = |(id, location): (u32, &Location)| {
            let mut related = location.sarif();
            related["id"] = id.into();
            related
        };
        json!({
            "ruleId": kind,
            "level": "error",
            "message": { "text": text },
            "locations": Vec::from_iter(locations.first().map(Location::sarif)),
            "relatedLocations": Vec::from_iter(iter::zip(0.., locations).skip(1).map(with_id)),
        })
    };
    let tool = json!({ "driver": { "name": "twinhal", "version": env!("CARGO_PKG_VERSION") } });
    let results = Vec::from_iter(findings.iter().map(result));
    json!({ "version": "2.1.0", "runs": [{ "tool": tool, "results": results }] })
}

/// A workflow command, which is one line whatever the finding's text.
fn annotation(Finding { kind, message, locations }: &Finding) -> String {
    let escape = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let mut line = format!("::error title={kind}");
    if let Some(Location { file, line: number }) = locations.first() {
        let file = escape(&file.to_string_lossy()).replace(':', "%3A").replace(',', "%2C");
        _ = write!(line, ",file={file},line={number}");
    }
    line + "::" + &escape(message)
}
