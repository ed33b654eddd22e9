//! A device with the three buffers that every test kernel takes.

use twinhal_ptx::{
    Execution, Finding, FindingKind, Instance, Launch, Memory, Module, Options, Outcome, View,
};

/// The integers in each buffer.
pub(crate) const LENGTH: usize = 4096;
pub(crate) const BYTES: u64 = 4 * LENGTH as u64;

/// A file of `kernels/`, as its source and what that compiles to.
#[derive(Clone, Copy)]
pub(crate) struct Kernels {
    pub source: &'static str,
    pub ptx: &'static str,
}

macro_rules! kernels {
    ($($name:ident $file:literal)*) => {$(
        pub(crate) const $name: Kernels = Kernels {
            source: include_str!(concat!("kernels/", $file, ".cu")),
            ptx: include_str!(concat!("kernels/", $file, ".ptx")),
        };
    )*};
}

kernels!(CHOICES "choices" DEBUG "debug" HEAP "heap" UNDEFINED "undefined" POINTERS "pointers");
kernels!(LOCKSTEP "lockstep" RACE_FREE "race_free" RACES "races");
kernels!(LANGUAGE "language" MEMORY "memory" SYNCHRONIZATION "synchronization");

impl Kernels {
    pub(crate) fn without_lines(self) -> String {
        let lines = self.ptx.lines().filter(|line| !line.trim_start().starts_with(".loc\t"));
        lines.collect::<Vec<_>>().join("\n")
    }

    /// The number of the line of `kernel` that is marked as the one to report.
    pub(crate) fn marked_line(self, kernel: &str) -> u32 {
        let start = format!("KERNEL({kernel})");
        let mut lines =
            (1..).zip(self.source.lines()).skip_while(|(_, line)| !line.starts_with(&start));
        lines.find(|(_, line)| line.ends_with("// here")).unwrap().0
    }
}

/// A module with one kernel, `test`, in which `%in`, `%zeros` and `%out` point to the thread's own
/// element of each buffer, and `%t` is its number. `body` starts on line 10.
pub(crate) fn module_around(declarations: &str, body: &str) -> String {
    format!(
        ".version 8.4
         .target sm_90
         .address_size 64
         {declarations}
         .entry test(.param .u64 in, .param .u64 zeros, .param .u64 out) {{
             .reg .b64 %in, %zeros, %out, %rd<8>; .reg .b32 %t, %r<8>; .reg .pred %p<4>; mov.u32 %t, %tid.x;
             ld.param.u64 %in, [in]; mad.wide.u32 %in, %t, 4, %in;
             ld.param.u64 %zeros, [zeros]; mad.wide.u32 %zeros, %t, 4, %zeros;
             ld.param.u64 %out, [out]; mad.wide.u32 %out, %t, 4, %out;
             {body}
         }}"
    )
}

pub(crate) struct Bench {
    pub module: Module,
    pub memory: Memory,
    pub instance: Instance,
    pub options: Options,
    pub cooperative: bool,
    /// The blocks in a cluster.
    pub cluster: u32,
    /// The buffers lie side by side in one allocation.
    pub input: u64,
    pub zeros: u64,
    pub out: u64,
}

impl Bench {
    pub(crate) fn new(ptx: &str) -> Self {
        Self::of(Module::parse(ptx).unwrap())
    }

    pub(crate) fn of(module: Module) -> Self {
        let mut memory = Memory::new(1);
        let instance = Instance::new(&module, &mut memory).unwrap();
        let input = memory.allocate(3 * BYTES, "buffers").unwrap();
        let numbers: Vec<u8> = (0..LENGTH as i32).flat_map(i32::to_le_bytes).collect();
        memory.write(input, &numbers).unwrap();
        memory.fill(input + BYTES, BYTES, &[0]).unwrap();
        let mut options = Options::default();
        options.instruction_budget = 1_000_000;
        let (zeros, out) = (input + BYTES, input + 2 * BYTES);
        Self {
            module,
            memory,
            instance,
            options,
            cooperative: false,
            cluster: 1,
            input,
            zeros,
            out,
        }
    }

    pub(crate) fn start(
        &mut self,
        kernel: &str,
        grid: impl Into<twinhal_ptx::Dim3>,
        block: impl Into<twinhal_ptx::Dim3>,
    ) -> twinhal_ptx::Result<Execution> {
        let parameters = [self.input, self.zeros, self.out].map(u64::to_le_bytes);
        let views = [
            View::new("in", self.input, BYTES, false).at_parameter(0),
            View::new("zeros", self.zeros, BYTES, true).at_parameter(8),
            View::new("out", self.out, BYTES, true).at_parameter(16),
        ];
        let mut launch = Launch::new(grid, block, parameters.as_flattened(), &views);
        (launch.shared_bytes, launch.cooperative) = (256, self.cooperative);
        launch.cluster = (self.cluster != 1).then(|| self.cluster.into());
        self.instance.start(&mut self.memory, &self.module.kernel(kernel)?, &launch, &self.options)
    }

    pub(crate) fn try_launch(
        &mut self,
        kernel: &str,
        grid: u32,
        block: u32,
    ) -> twinhal_ptx::Result<Outcome> {
        self.start(kernel, grid, block)?.finish(&mut self.memory)
    }

    /// The kinds of the findings of a launch of `test`.
    pub(crate) fn kinds(&mut self, grid: u32, block: u32) -> Vec<FindingKind> {
        self.launch("test", grid, block).findings.iter().map(|finding| finding.kind).collect()
    }

    pub(crate) fn launch(&mut self, kernel: &str, grid: u32, block: u32) -> Outcome {
        self.try_launch(kernel, grid, block).unwrap()
    }

    /// Launches a kernel that must do nothing wrong.
    #[track_caller]
    pub(crate) fn run(&mut self, kernel: &str, grid: u32, block: u32) -> &mut Self {
        if let Some(finding) = self.launch(kernel, grid, block).findings.first() {
            panic!("{finding}");
        }
        self
    }

    /// The finding if the host reads `zeros` and `out`.
    pub(crate) fn undefined_result(&self) -> Option<Finding> {
        self.memory.first_undefined_result(self.zeros, 2 * BYTES, &self.options.allow).unwrap()
    }

    pub(crate) fn read(&self, address: u64, count: usize) -> Vec<i32> {
        let mut words = vec![[0; 4]; count];
        self.memory.read(address, words.as_flattened_mut()).unwrap();
        words.into_iter().map(i32::from_le_bytes).collect()
    }

    /// Asserts that the first `count` elements of `out` are written, each with what `expected` gives.
    #[track_caller]
    pub(crate) fn expect_out(&self, count: i32, expected: impl FnMut(i32) -> i32) {
        assert_eq!(
            self.read(self.out, count as usize),
            (0..count).map(expected).collect::<Vec<_>>()
        );
        assert_eq!(self.memory.first_unwritten(self.out, 4 * count as u64), Ok(None));
    }
}
