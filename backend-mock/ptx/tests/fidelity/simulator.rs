//! Runs a form on the simulator, through its public interface and with all checks on.

use std::error::Error;

use twinhal_ptx::{Instance, Kernel, Launch, Memory, Module, Options, View};

use crate::form::{BLOCK, Form, SCRATCH, header};

pub(crate) struct Simulation {
    module: Module,
    kernel: Kernel,
    cases: usize,
    columns: usize,
}

pub(crate) struct Outputs {
    pub(crate) words: Vec<u64>,
    memory: Memory,
    address: u64,
}

impl Simulation {
    pub(crate) fn new(form: &Form, target: &str, cases: usize) -> twinhal_ptx::Result<Self> {
        let module = Module::parse(&(header(target) + &form.kernel("form", cases)))?;
        Ok(Self { kernel: module.kernel("form")?, module, cases, columns: form.outputs.len() })
    }

    /// Runs on `inputs`, except that the bytes at the offsets in `unwritten`, which are in order,
    /// are left out.
    pub(crate) fn run(
        &self,
        inputs: &[u64],
        unwritten: &[usize],
    ) -> Result<Outputs, Box<dyn Error>> {
        let outputs = self.run_once(inputs, unwritten, false)?;
        // Each instruction is compiled once more for a block in lockstep.
        if unwritten.is_empty() && self.run_once(inputs, unwritten, true)?.words != outputs.words {
            return Err("the results differ in lockstep".into());
        }
        Ok(outputs)
    }

    fn run_once(
        &self,
        inputs: &[u64],
        unwritten: &[usize],
        lockstep: bool,
    ) -> Result<Outputs, Box<dyn Error>> {
        let mut memory = Memory::new(0);
        let inputs: &[u8] = bytemuck::cast_slice(inputs);
        let mut words = vec![0_u64; self.columns * self.cases];
        let sizes = [
            ("inputs", inputs.len()),
            ("outputs", size_of_val(&*words)),
            ("scratch", self.cases * SCRATCH),
        ];
        let mut views = Vec::new();
        for (name, length) in sizes.map(|(name, length)| (name, length as u64)) {
            let view =
                View::new(name, memory.allocate(length.max(8), name)?, length, name != "inputs");
            if view.writable {
                memory.fill(view.address, length, &[0])?;
            }
            views.push(view);
        }
        let mut start = 0;
        for &end in unwritten.iter().chain(&[inputs.len()]) {
            memory.write(views[0].address + start as u64, &inputs[start..end])?;
            start = end + 1;
        }

        let addresses: Vec<_> = views.iter().map(|view| view.address).collect();
        let grid = (self.cases / BLOCK) as u32;
        let launch = Launch::new(grid, BLOCK as u32, bytemuck::cast_slice(&addresses), &views);
        let instance = Instance::new(&self.module, &mut memory)?;
        let mut options = Options::default();
        options.lockstep = lockstep;
        let outcome = instance.launch(&mut memory, &self.kernel, &launch, &options)?;
        if let Some(finding) = outcome.findings.first() {
            return Err(format!("false alarm: {finding}").into());
        }
        memory.read(addresses[1], bytemuck::cast_slice_mut(&mut words))?;
        Ok(Outputs { words, memory, address: addresses[1] })
    }
}

impl Outputs {
    pub(crate) fn is_defined(&self, offset: usize, length: usize) -> bool {
        self.memory.first_unwritten(self.address + offset as u64, length as u64).unwrap().is_none()
    }
}
