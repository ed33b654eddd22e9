//! The `twinhal` command, end to end, with a module for each subcommand.

mod check;
mod compare;
mod conformance;
mod doctor;
mod fuzz;
mod run;
mod shell;
