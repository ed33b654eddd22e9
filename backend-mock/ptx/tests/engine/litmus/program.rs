//! A litmus test: a few threads of a few operations each, and the PTX that runs them.

use twinhal_ptx::{FindingKind, Module};

use crate::bench::{Bench, module_around};

/// The launch has this many blocks, in clusters of two.
const BLOCKS: u32 = 4;

/// How many words the threads share.
pub(super) const WORDS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Cta,
    Cluster,
    Gpu,
    Sys,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    Weak,
    Relaxed,
    Acquire,
    Release,
    AcqRel,
    Sc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Load(usize),
    /// Loads until it finds the value.
    Await(usize, i32),
    Store(usize, i32),
    /// Adds 10 atomically.
    Update(usize),
    /// An atomic exchange, which counts among the loads.
    Swap(usize, i32),
    /// A weak one orders nothing: it is a branch round a pause, or with the scope of a block a barrier of its warp.
    Fence,
}

impl Action {
    pub(super) fn has_result(self) -> bool {
        matches!(self, Self::Load(_) | Self::Swap(..))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Operation(pub Action, pub Order, pub Scope);

/// Each thread's block and operations. No two threads are in one warp.
#[derive(Clone, Debug)]
pub(super) struct Program(pub Vec<(u32, Vec<Operation>)>);

impl Program {
    /// `has_rules` says whether the checker may go beyond the model.
    pub(super) fn compile(&self, has_rules: bool) -> Module {
        let mut body = String::from(
            "ld.param.u64 %rd0, [zeros]; ld.param.u64 %rd1, [out]; mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, 1024, %t;",
        );
        let mut results = 0..;
        for (thread, (block, operations)) in (0..).zip(&self.0) {
            body += &format!(
                "setp.ne.u32 %p0, %r0, {}; @%p0 bra END{thread};",
                1024 * block + 32 * thread
            );
            let mut epilogue = String::new();
            for (step, &Operation(action, order, scope)) in (1..).zip(operations) {
                let how = match order {
                    Order::Weak => "weak".into(),
                    Order::AcqRel => format!("acq_rel.{scope:?}").to_lowercase(),
                    _ => format!("{order:?}.{scope:?}").to_lowercase(),
                };
                let at = |word: usize| format!("[%rd0 + {}]", 128 * word);
                if action.has_result() {
                    let offset = 4 * results.next().unwrap();
                    epilogue += &format!("st.global.u32 [%rd1 + {offset}], %r{step};");
                }
                body += &match action {
                    Action::Load(word) => format!("ld.{how}.global.u32 %r{step}, {};", at(word)),
                    Action::Swap(word, value) => {
                        format!("atom.{how}.global.exch.b32 %r{step}, {}, {value};", at(word))
                    }
                    Action::Await(word, value) => format!(
                        "L{thread}_{step}: ld.{how}.global.u32 %r7, {}; setp.ne.u32 %p0, %r7, {value}; @%p0 bra L{thread}_{step};",
                        at(word)
                    ),
                    Action::Store(word, value) => {
                        format!("st.{how}.global.u32 {}, {value};", at(word))
                    }
                    Action::Update(word) => format!("red.{how}.global.add.u32 {}, 10;", at(word)),
                    Action::Fence if (order, scope) == (Order::Weak, Scope::Cta) => {
                        format!("bar.sync {}, 32;", 1 + thread)
                    }
                    Action::Fence if order == Order::Weak => {
                        format!("@%p0 bra L{thread}_{step}; nanosleep.u32 0; L{thread}_{step}:")
                    }
                    Action::Fence => format!("fence.{how};"),
                };
            }
            body += &format!("{epilogue} ret; END{thread}:");
        }
        let ptx = module_around("", &(body + "ret;")).replace(".version 8.4", ".version 8.6");
        Module::parse_without_rule(&ptx, (!has_rules).then_some("last_block")).unwrap()
    }

    pub(super) fn launch(&self, module: &Module, seed: u64) -> (Bench, Vec<FindingKind>) {
        let mut bench = Bench::of(module.clone());
        (bench.cluster, bench.options.seed) = (2, seed);
        let kinds = bench.kinds(BLOCKS, 32 * self.0.len() as u32);
        (bench, kinds)
    }

    /// What its loads find and then what it leaves in each word, or nothing if a race is reported.
    pub(super) fn run(&self, module: &Module, seed: u64) -> Option<Vec<i32>> {
        let (bench, kinds) = self.launch(module, seed);
        assert!(kinds.iter().all(|&kind| kind == FindingKind::Race), "{kinds:?} in {self:?}");
        let operations = self.0.iter().flat_map(|(_, operations)| operations);
        let loads = operations.filter(|operation| operation.0.has_result()).count();
        let words = bench.read(bench.zeros, 32 * WORDS).into_iter().step_by(32);
        kinds.is_empty().then(|| bench.read(bench.out, loads).into_iter().chain(words).collect())
    }
}
