//! Asks `ptxas` which forms are valid, for which targets, and for their machine code.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::process::{Command, Output};

use crate::form::{Form, TARGETS, header};

/// Some valid forms, assembled together. The kernel of the `n`th is named `form{n}`.
pub(crate) struct Batch {
    /// Each form, with the oldest target that has it.
    pub(crate) forms: Vec<(Form, &'static str)>,
    pub(crate) cubin: Vec<u8>,
}

impl Batch {
    pub(crate) fn assemble(texts: &[String], cases: usize) -> Self {
        let (&newest, older) = TARGETS.split_last().unwrap();
        let all: Vec<_> = texts.iter().cloned().map(Form::new).collect();
        let mut valid: Vec<_> = all.iter().collect();
        let cubin = keep_valid(&mut valid, newest, cases);
        let mut forms: Vec<_> = valid.iter().map(|&form| (form.clone(), newest)).collect();
        for &target in older.iter().rev() {
            keep_valid(&mut valid, target, cases);
            for (_, oldest) in forms.iter_mut().filter(|(form, _)| valid.contains(&form)) {
                *oldest = target;
            }
        }
        Self { forms, cubin }
    }
}

/// Removes the forms that `target` does not have, and gives the machine code of the rest.
fn keep_valid(forms: &mut Vec<&Form>, target: &str, cases: usize) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let [source, cubin] = ["forms.ptx", "forms.cubin"].map(|name| folder.path().join(name));
    let header = header(target);
    loop {
        let kernel = |(index, form): (usize, &&Form)| form.kernel(&format!("form{index}"), cases);
        let kernels: String = forms.iter().enumerate().map(kernel).collect();
        fs::write(&source, format!("{header}{kernels}")).unwrap();
        let run = ptxas(&["-arch=sm_90a".as_ref(), source.as_ref(), "-o".as_ref(), cubin.as_ref()]);
        if run.status.success() {
            return fs::read(&cubin).unwrap();
        }
        let log = String::from_utf8_lossy(&run.stderr);
        let refused: BTreeSet<_> = log.lines().filter_map(refused_line).collect();
        assert!(!refused.is_empty(), "ptxas failed: {log}");
        for line in refused.into_iter().rev() {
            forms.remove(line - 1 - header.lines().count());
        }
    }
}

fn refused_line(message: &str) -> Option<usize> {
    let (line, severity) = message.split_once("forms.ptx, line ")?.1.split_once("; ")?;
    line.parse().ok().filter(|_| severity.starts_with("error") || severity.starts_with("fatal"))
}

pub(crate) fn release() -> String {
    let version = String::from_utf8(ptxas(&["--version".as_ref()]).stdout).unwrap();
    version.lines().find(|line| line.contains("release")).unwrap().to_owned()
}

fn ptxas(arguments: &[&OsStr]) -> Output {
    Command::new("ptxas").args(arguments).output().expect("recording needs ptxas on the PATH")
}
