//! The `twinhal` command. Each subcommand has its own file.

mod backend;
mod build;
mod check;
mod compare;
mod compilation;
mod conformance;
mod doctor;
mod exec;
mod exit;
mod file;
mod findings;
mod fuzz;
mod probes;
mod program;
mod progress;
mod run;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Runs and checks GPU kernels, with or without a GPU.
#[derive(Debug, Parser)]
#[command(
    name = "twinhal",
    version,
    after_help = "Exit status: 0 all is well; 1 a finding; 2 the job could not be done."
)]
enum Command {
    Doctor(doctor::Doctor),
    Check(check::Check),
    Run(Box<run::Run>),
    Exec(Box<exec::Exec>),
    Build(build::Build),
    Conformance(conformance::Conformance),
    Compare(compare::Compare),
    Fuzz(fuzz::Fuzz),
    /// Prints the script that makes a shell complete this command
    Completions {
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    file::ignore_file_size_signal();
    exit::code(match Command::parse() {
        Command::Exec(command) => {
            return command.run().unwrap_or_else(|error| exit::code(Err(error)));
        }
        Command::Doctor(command) => command.run(),
        Command::Check(command) => command.run(),
        Command::Run(command) => command.run(),
        Command::Build(command) => command.run(),
        Command::Conformance(command) => command.run(),
        Command::Compare(command) => command.run(),
        Command::Fuzz(command) => command.run(),
        Command::Completions { shell } => print_completions(shell),
    })
}

fn print_completions(shell: clap_complete::Shell) -> twinhal::Result<exit::Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "twinhal", &mut script);
    exit::print_line(String::from_utf8_lossy(&script)).map(|()| exit::Exit::Success)
}
