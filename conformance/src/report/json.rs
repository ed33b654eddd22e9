//! Reports for programs.

use serde::{Deserialize, Serialize};
use twinhal::{Error, ErrorKind, Result};

use super::Report;

/// Raised when a reader of the last format would misread the new one. Added fields do not raise it.
const FORMAT: u32 = 1;

#[derive(Serialize)]
struct Document<'a> {
    format: u32,
    #[serde(flatten)]
    report: &'a Report,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

impl Report {
    /// The report as JSON, with the version of its layout in the field `format`.
    pub fn to_json(&self) -> String {
        let document = Document { format: FORMAT, report: self };
        serde_json::to_string_pretty(&document).expect("a report is plain data") + "\n"
    }

    /// Reads what [`to_json`](Self::to_json) wrote.
    pub fn from_json(json: &str) -> Result<Self> {
        let json = json.trim_start_matches('\u{feff}');
        let invalid = |error| {
            Error::new(ErrorKind::InvalidArgument, format!("not a conformance report: {error}"))
        };
        let Header { format } = serde_json::from_str(json).map_err(invalid)?;
        if format != FORMAT {
            let message =
                format!("the report has format {format}, and this version reads {FORMAT}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        serde_json::from_str(json).map_err(invalid)
    }
}
