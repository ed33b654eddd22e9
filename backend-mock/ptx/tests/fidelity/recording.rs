//! What is kept of a GPU's results: a text file for each family, with a digest and the oldest
//! target for each valid form.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use crate::families::Family;
use crate::form::TARGETS;
use crate::operands::mix;

const FORMAT: &str = "twinhal fidelity recording, version 1";

/// The digests of one family's results, by form. A form that is not here was refused.
pub(crate) struct Recording(HashMap<String, Entry>);

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) digest: u64,
    pub(crate) oldest_target: &'static str,
}

impl Recording {
    pub(crate) fn load(family: &Family) -> Self {
        let text = fs::read_to_string(path(family)).expect("the family has been recorded");
        let mut lines = text.lines();
        assert_eq!(lines.next(), Some(FORMAT));
        assert_eq!(
            lines.next(),
            Some(&*fingerprint(family)),
            "the forms have changed: record them again"
        );
        let entry = |line: &str| {
            let (digest, rest) = line.split_once(" sm_").expect("a digest and a target");
            let (target, form) = rest.split_once(' ').expect("a target and a form");
            let digest = u64::from_str_radix(digest, 16).expect("a digest");
            let oldest_target = TARGETS.iter().find(|&&known| known == target).expect("a target");
            (form.to_owned(), Entry { digest, oldest_target })
        };
        Self(lines.filter(|line| !line.starts_with('#')).map(entry).collect())
    }

    /// Writes the recording, and beside it, for [`full_results`], the results themselves.
    pub(crate) fn save(family: &Family, origin: &str, results: &[(String, &str, Vec<u64>)]) {
        let mut text = format!("{FORMAT}\n{}\n# {origin}\n", fingerprint(family));
        fs::create_dir_all(FULL).unwrap();
        for (form, target, words) in results {
            text += &format!("{:016x} sm_{target} {form}\n", digest(words));
            fs::write(full_path(digest(words)), bytemuck::cast_slice(words)).unwrap();
        }
        fs::write(path(family), text).unwrap();
    }

    pub(crate) fn entry(&self, form: &str) -> Option<Entry> {
        self.0.get(form).copied()
    }
}

/// Where the results go. They are too many to commit, and serve only to explain a mismatch.
const FULL: &str = "tests/fidelity/recorded/full";

/// The results that have this digest, if the recording was made in this working tree.
pub(crate) fn full_results(digest: u64) -> Option<Vec<u64>> {
    fs::read(full_path(digest)).ok().map(|bytes| bytemuck::pod_collect_to_vec(&bytes))
}

pub(crate) fn digest(words: &[u64]) -> u64 {
    words.iter().fold(1, |digest, &word| mix(digest ^ word).wrapping_add(1))
}

/// Ties a recording to the list of forms, so that a new form is not mistaken for a refused one.
fn fingerprint(family: &Family) -> String {
    let forms = family.forms();
    let bytes: Vec<u64> = forms.join("\n").bytes().map(u64::from).collect();
    format!("{} forms tried ({:016x}), {} cases each", forms.len(), digest(&bytes), family.cases)
}

fn path(family: &Family) -> PathBuf {
    format!("tests/fidelity/recorded/{}.txt", family.name).into()
}

fn full_path(digest: u64) -> PathBuf {
    format!("{FULL}/{digest:016x}").into()
}
