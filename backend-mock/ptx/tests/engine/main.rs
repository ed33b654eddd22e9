//! The engine, through its public interface.

mod accesses;
mod bench;
mod budget;
mod checks;
mod cores;
mod depot;
mod guide;
mod independence;
mod language;
mod litmus;
mod lockstep;
mod memory;
mod memory_model;
mod parser;
mod pointers;
mod readers;
mod reports;
mod resources;
mod rules;
mod scheduling;
mod shapes;
mod suspension;
mod undefined;
mod uniformity;
mod value_flow;
mod versions;
