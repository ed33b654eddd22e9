//! The `twinhal` command, end to end, with a module for each subcommand.

mod answers;
mod arrays;
mod check;
mod compare;
mod conformance;
mod doctor;
mod formats;
mod fuzz;
#[cfg(target_os = "linux")]
mod outputs;
mod run;
mod shell;
