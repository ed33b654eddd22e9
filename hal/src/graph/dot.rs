//! Drawing a graph.

use std::fmt::{self, Write};

use super::Graph;
use super::step::Step;
use crate::runtime::Resource;
use crate::traits::{Access, Command};

impl Graph {
    /// The graph in Graphviz's DOT language. Each node shows what it does, the memory that it uses,
    /// and the call that made it. Nodes that are off are dashed, and dotted edges lead from a
    /// conditional into its body.
    pub fn to_dot(&self) -> String {
        let mut text = String::new();
        self.write_dot(&mut text).expect("a string takes any text");
        text
    }

    fn write_dot(&self, out: &mut impl Write) -> fmt::Result {
        writeln!(out, "digraph {{\n  node [shape=box];")?;
        for (index, step) in self.steps.iter().enumerate() {
            let label: String = describe(step).map(|line| escape(&line) + "\\l").collect();
            let style = if step.enabled { "" } else { ", style=dashed" };
            writeln!(out, "  n{index} [label=\"{label}\"{style}];")?;
            for earlier in &step.after {
                writeln!(out, "  n{earlier} -> n{index};")?;
            }
            if let (Some(conditional), []) = (step.inside, &step.after[..]) {
                writeln!(out, "  n{conditional} -> n{index} [style=dotted];")?;
            }
        }
        writeln!(out, "}}")
    }
}

fn describe(Step { action, .. }: &Step) -> impl Iterator<Item = String> {
    let title = match (&action.command, &action.function) {
        (Command::Launch(kernel), Some(function)) => {
            let (grid, block) = (kernel.launch.grid, kernel.launch.block);
            format!("launch {} on {grid} x {block}", function.name)
        }
        (Command::Discard(range), _) => format!("allocate {} bytes", range.len),
        (Command::Copy { bytes, .. }, _) => format!("copy {bytes} bytes"),
        (Command::Copy2d { bytes, .. }, _) => {
            format!("copy {} rows of {} bytes", bytes.height, bytes.width)
        }
        (Command::Fill { target, .. }, _) => format!("fill {} bytes", target.len),
        (Command::Dnn(_), _) => "DNN plan".to_owned(),
        (Command::Foreign(call), _) => format!("foreign work {}", call.name()),
        (Command::Collective(calls), _) => {
            Vec::from_iter(calls.iter().map(|call| call.operation.to_string())).join(", ")
        }
        (Command::Host(_), _) => "host function".to_owned(),
        (Command::If { .. }, _) => "if".to_owned(),
        (Command::While { .. }, _) => "while".to_owned(),
        _ => action.call.operation.to_owned(),
    };
    let memory = action.claims.iter().filter(|claim| claim.range != Resource::EVERYTHING);
    let uses = memory.map(|claim| {
        let verb = if claim.access == Access::Read { "reads" } else { "writes" };
        format!("{verb} {}", claim.resource.describe(claim.range))
    });
    let site = action.call.site;
    [title].into_iter().chain(uses).chain([format!("{}:{}", site.file(), site.line())])
}

/// Graphviz gives meaning to quotes, backslashes and HTML entities in a label.
fn escape(text: &str) -> String {
    let text = text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    text.replace(char::is_control, " ")
}
