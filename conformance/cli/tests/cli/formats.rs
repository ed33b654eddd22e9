//! Findings for CI.

use serde_json::{Value, json};

use crate::shell::Shell;

/// A name that means something in each format.
const FILE: &str = "é[1]{0},a%0A:b.cu";

/// Runs a kernel from [`FILE`] in which `threads` threads race at line 7.
fn race(threads: u32, options: &str) -> (Shell, String) {
    let shell = Shell::new();
    let body = ".reg .b64 %a; .reg .b32 %t; ld.param.u64 %a, [out]; mov.u32 %t, %tid.x;";
    let header = ".version 7.0\n.target sm_70\n.address_size 64";
    let kernel = format!(".entry k(.param .u64 out) {{ {body}\n.loc 1 7 0\nst.u32 [%a], %t; }}");
    shell.write("k.ptx", format!("{header}\n.file 1 \"{FILE}\"\n{kernel}"));
    let line = format!("run k.ptx --kernel k --grid 1 --block {threads} --arg out:y:4 {options}");
    let (status, words) = if threads > 1 { (1, "data race") } else { (0, "") };
    let printed = shell.twinhal(&line).exits_with(status, words).stdout;
    (shell, printed)
}

#[test]
fn json_has_each_finding_with_its_kind_and_lines_and_is_written_when_there_is_none() {
    let all: Value = serde_json::from_str(&race(2, "--format json").1).unwrap();
    let (finding, location) = (&all["findings"][0], json!({ "file": FILE, "line": 7 }));
    assert_eq!(
        (&finding["kind"], &finding["locations"]),
        (&json!("race"), &json!([location, location]))
    );
    assert!(finding["message"].as_str().unwrap().contains(FILE));

    let (shell, printed) = race(1, "--format json --output found");
    let all: Value = serde_json::from_str(&shell.text("found")).unwrap();
    assert_eq!((all, printed), (json!({ "version": 1, "findings": [] }), String::new()));
}

#[test]
fn a_files_name_stays_text_in_sarif() {
    let all: Value = serde_json::from_str(&race(2, "--format sarif").1).unwrap();
    let result = &all["runs"][0]["results"][0];
    let uri = &result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"];
    assert_eq!(uri, "%C3%A9%5B1%5D%7B0%7D%2Ca%250A%3Ab.cu");
    assert!(result["message"]["text"].as_str().unwrap().contains(r"é\[1\]{{0}},a"));
}

#[test]
fn an_annotation_is_one_line_in_which_a_files_name_stays_text() {
    let printed = race(2, "--format github").1;
    let start = "::error title=race,file=é[1]{0}%2Ca%250A%3Ab.cu,line=7::data race in kernel";
    assert!(printed.starts_with(start) && printed.lines().count() == 1, "{printed}");
}
