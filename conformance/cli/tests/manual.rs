//! The manual's CUDA examples and commands do what it says, and its links lead somewhere.
//!
//! Its Rust code is compiled as the doctests of `twinhal-examples`.

#[expect(dead_code, reason = "the other tests use the rest")]
#[path = "cli/shell.rs"]
mod shell;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use shell::{Output, Shell};
use twinhal::compiler::Compiler;
use twinhal::{Error, ErrorKind, Platform};
use twinhal_conformance::{Backend, Case, Outcome, Suite, cases, require};
use twinhal_mock::Simulator;

const CASES: &[Case] = cases![
    the_readme_shows_what_the_simulator_says_of_its_kernel,
    each_example_of_a_check_has_the_verdict_in_its_comment,
    the_tutorial_shows_the_files_of_its_example,
    the_tutorials_commands_print_what_it_shows,
    every_link_leads_to_a_file_and_a_heading,
    the_source_files_that_contributors_are_sent_to_exist,
];

fn main() -> ExitCode {
    Suite::of(CASES).on(Backend::new(Simulator::new())).main()
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn read(path: &str) -> Outcome<String> {
    Ok(fs::read_to_string(root().join(path))?)
}

/// The language and the text of each fenced code block.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

/// Runs the `twinhal` commands in `page` and compares their output, with the latest CUDA block saved
/// as `source`. Returns how many it ran.
fn run_commands(shell: &Shell, page: &str, source: &str) -> usize {
    let mut count = 0;
    for (language, text) in blocks(page) {
        if language == "cuda" {
            shell.write(source, text);
        }
        for command in text.split("$ ").filter_map(|command| command.strip_prefix("twinhal ")) {
            if language == "console" {
                let command = command.replace(" \\\n", "");
                let (line, expected) = command.split_once('\n').expect("a whole line");
                let mut command = shell.command(&line.replace('\'', ""));
                // The tutorial's counts are those of the compiler that it installs.
                command.envs(env::var_os("TWINHAL_OLDEST_NVRTC").map(|it| ("LD_LIBRARY_PATH", it)));
                let output = Output::of(&mut command);
                assert_eq!(output.stdout + &output.stderr, expected, "twinhal {line}");
                count += 1;
            }
        }
    }
    count
}

fn the_readme_shows_what_the_simulator_says_of_its_kernel(_: &impl Platform) -> Outcome {
    require("nvrtc", Compiler::nvrtc())?;
    let (readme, source) = (read("README.md")?, "examples/bug/sum.cu");
    assert!(readme.contains(&read(source)?));
    assert_eq!(run_commands(&Shell::new(), &readme, source), 1);
    Ok(())
}

fn each_example_of_a_check_has_the_verdict_in_its_comment(_: &impl Platform) -> Outcome {
    require("nvrtc", Compiler::nvrtc())?;
    let (page, shell) = (read("docs/checks.md")?, Shell::new());
    let examples: Vec<_> = blocks(&page).filter(|(language, _)| *language == "cuda").collect();
    assert!(examples.len() > 20);
    for (_, text) in examples {
        let options = text.lines().next().and_then(|line| line.strip_prefix("// "));
        let kernel = text.split_once("void ").and_then(|(_, rest)| rest.split_once('('));
        let (options, (kernel, _)) = options.zip(kernel).expect("a launch and a kernel");
        let finding = (1..).zip(text.lines()).find_map(|(number, line)| {
            Some(format!("error: k.cu:{number}: {} in", line.split_once("// error: ")?.1))
        });

        shell.write("k.cu", text);
        shell.write("a", [0; 256]);
        shell.write("b", [0; 256]);
        let output = shell.twinhal(&format!("run k.cu --kernel {kernel} {options}"));
        match finding {
            Some(finding) => drop(output.exits_with(1, &finding)),
            None => drop(output.succeeds()),
        }
    }
    Ok(())
}

/// Each is about one kernel.
fn halves_of_the_tutorial() -> Outcome<[String; 2]> {
    let page = read("docs/tutorial.md")?;
    Ok(<[&str; 2]>::from(page.split_once("## 7.").expect("it has ten steps")).map(String::from))
}

fn the_tutorial_shows_the_files_of_its_example(_: &impl Platform) -> Outcome {
    let [first, second] = halves_of_the_tutorial()?;
    for (page, language, file) in [
        (&first, "rust", "src/lib.rs"),
        (&first, "cuda", "kernels/reverse.cu"),
        (&second, "rust", "tests/softmax.rs"),
        (&second, "cuda", "kernels/softmax.cu"),
    ] {
        let last = blocks(page).filter(|(it, _)| *it == language).last();
        assert_eq!(last, Some((language, &*read(&format!("examples/tutorial/{file}"))?)));
    }
    Ok(())
}

fn the_tutorials_commands_print_what_it_shows(_: &impl Platform) -> Outcome {
    require("nvrtc", Compiler::nvrtc())?;
    let shell = Shell::new();
    shell.write("x", [0; 12]);
    let [first, second] = halves_of_the_tutorial()?;
    assert_eq!(run_commands(&shell, &first, "kernels/reverse.cu"), 4);

    let absent = |_| Error::new(ErrorKind::NotFound, "`.ci/install` gives NVRTC 12.4");
    require("nvrtc", env::var("TWINHAL_OLDEST_NVRTC").map_err(absent))?;
    for array in ["x.npy", "full.npy", "causal.npy"] {
        shell.write(array, fs::read(root().join("examples/tutorial/data").join(array))?);
    }
    assert_eq!(run_commands(&shell, &second, "kernels/softmax.cu"), 7);
    Ok(())
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase();
    words.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-")
}

fn every_link_leads_to_a_file_and_a_heading(_: &impl Platform) -> Outcome {
    let mut broken = Vec::new();
    for entry in fs::read_dir(root())?.chain(fs::read_dir(root().join("docs"))?) {
        let page = entry?.path();
        if page.extension().is_none_or(|extension| extension != "md") {
            continue;
        }
        let prose: String = fs::read_to_string(&page)?.split("```").step_by(2).collect();
        let links = prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = |text: String| {
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            if !target.exists() || !heading.is_empty() && !has_heading(fs::read_to_string(target)?)
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    Ok(())
}

fn the_source_files_that_contributors_are_sent_to_exist(_: &impl Platform) -> Outcome {
    let text = read("CONTRIBUTING.md")? + &read("docs/architecture.md")?;
    let folders = ["hal/", "backend-", "conformance/", "examples/", ".ci/"];
    let paths = text.split('`').filter(|code| folders.iter().any(|it| code.starts_with(it)));
    let missing: Vec<_> = paths.filter(|path| !root().join(path).exists()).collect();
    assert!(missing.is_empty(), "{missing:#?}");
    Ok(())
}
