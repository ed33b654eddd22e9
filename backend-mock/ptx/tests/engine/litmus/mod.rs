//! Litmus tests, whose expected results come from the axioms of the PTX memory [`model`].
//!
//! With plain data, the race check has to report just the programs that have a race. With relaxed data,
//! no seed may give an outcome that the model forbids, and some have to give the weak ones.

mod model;
mod program;

use std::collections::BTreeSet;

use program::Action::{Await, Fence, Load, Store, Swap, Update};
use program::Order::{AcqRel, Acquire, Relaxed, Release, Sc, Weak};
use program::Scope::{Cluster, Cta, Gpu, Sys};
use program::{Action, Operation, Order, Program, Scope};

use crate::parser::Dice;

const X: usize = 0;
const Y: usize = 1;
const Z: usize = 2;

const SCOPES: [Scope; 4] = [Cta, Cluster, Gpu, Sys];

/// How an access to a flag is ordered with its thread's others.
#[derive(Clone, Copy, Debug)]
enum Ordering {
    None,
    /// It is a release or an acquire operation itself.
    Operation(Scope),
    Fence(Order, Scope),
}

const FULL: Ordering = Ordering::Fence(Sc, Gpu);
const LIGHT: Ordering = Ordering::Fence(AcqRel, Gpu);
/// No ordering, but the accesses are not next to each other.
const APART: Ordering = Ordering::Fence(Weak, Gpu);
const BARRIER: Ordering = Ordering::Fence(Weak, Cta);

fn orderings() -> Vec<Ordering> {
    let fences = [Acquire, Release, AcqRel, Sc]
        .map(|order| SCOPES.map(|scope| Ordering::Fence(order, scope)));
    [&[Ordering::None], &SCOPES.map(Ordering::Operation)[..], fences.as_flattened()].concat()
}

fn access(action: Action, order: Order) -> Vec<Operation> {
    vec![Operation(action, order, Gpu)]
}

fn send(action: Action, ordering: Ordering) -> Vec<Operation> {
    match ordering {
        Ordering::None => access(action, Relaxed),
        Ordering::Operation(scope) => vec![Operation(action, Release, scope)],
        Ordering::Fence(order, scope) => {
            vec![Operation(Fence, order, scope), Operation(action, Relaxed, Gpu)]
        }
    }
}

fn receive(action: Action, ordering: Ordering) -> Vec<Operation> {
    match ordering {
        Ordering::None => access(action, Relaxed),
        Ordering::Operation(scope) => vec![Operation(action, Acquire, scope)],
        Ordering::Fence(order, scope) => {
            vec![Operation(action, Relaxed, Gpu), Operation(Fence, order, scope)]
        }
    }
}

/// Gives each thread's operations, from how its data is accessed and up to four orderings.
type Shape = fn(Order, [Ordering; 4]) -> Vec<Vec<Vec<Operation>>>;

const MESSAGE_PASSING: Shape = |data, [a, b, ..]| {
    vec![
        vec![access(Store(X, 1), data), send(Store(Y, 1), a)],
        vec![receive(Await(Y, 1), b), access(Load(X), data)],
    ]
};

/// The reader does not wait, so its two loads can be in flight together.
const SAMPLED_MESSAGE: Shape = |data, [a, b, ..]| {
    vec![
        vec![access(Store(X, 1), data), send(Store(Y, 1), a)],
        vec![receive(Load(Y), b), access(Load(X), data)],
    ]
};

const STORE_BUFFERING: Shape = |_, [a, b, ..]| {
    vec![
        vec![fenced_store(Store(X, 1), a), access(Load(Y), Relaxed)],
        vec![fenced_store(Store(Y, 1), b), access(Load(X), Relaxed)],
    ]
};

const LOAD_BUFFERING: Shape = |_, [a, b, ..]| {
    vec![
        vec![access(Load(X), Relaxed), send(Store(Y, 1), a)],
        vec![receive(Load(Y), b), access(Store(X, 1), Relaxed)],
    ]
};

/// Load buffering with a wait: a buffer is read, handed back and overwritten.
const HANDING_BACK: Shape = |data, [a, b, ..]| {
    vec![
        vec![access(Load(X), data), send(Store(Y, 1), a)],
        vec![receive(Await(Y, 1), b), access(Store(X, 1), data)],
    ]
};

/// Independent reads of independent writes.
const IRIW: Shape = |_, [a, b, ..]| {
    vec![
        vec![access(Store(X, 1), Relaxed)],
        vec![receive(Await(X, 1), a), access(Load(Y), Relaxed)],
        vec![receive(Await(Y, 1), b), access(Load(X), Relaxed)],
        vec![access(Store(Y, 1), Relaxed)],
    ]
};

/// Write-to-read causality.
const WRC: Shape = |data, [a, b, ..]| {
    vec![
        vec![access(Store(X, 1), Relaxed)],
        vec![access(Await(X, 1), Relaxed), send(Store(Y, 1), a)],
        vec![receive(Await(Y, 1), b), access(Load(X), data)],
    ]
};

const ISA2: Shape = |data, [a, b, c, d]| {
    vec![
        vec![access(Store(X, 1), data), send(Store(Y, 1), a)],
        vec![receive(Await(Y, 1), c), send(Store(Z, 1), d)],
        vec![receive(Await(Z, 1), b), access(Load(X), data)],
    ]
};

const COHERENCE: Shape = |_, [a, b, ..]| {
    vec![
        vec![access(Store(X, 1), Relaxed), send(Store(X, 2), a)],
        vec![
            receive(Load(X), b),
            access(Load(X), Relaxed),
            access(Update(X), Relaxed),
            access(Load(X), Relaxed),
        ],
    ]
};

/// A release sequence that another thread's atomic goes on with.
const SEQUENCE_OF_UPDATES: Shape = |data, [a, b, ..]| {
    vec![
        vec![access(Store(X, 1), data), send(Update(Y), a)],
        vec![access(Update(Y), Relaxed)],
        vec![receive(Await(Y, 20), b), access(Load(X), data)],
    ]
};

/// One that its own thread's store goes on with.
const SEQUENCE_OF_STORES: Shape = |data, [a, b, ..]| {
    vec![
        vec![
            access(Store(X, 1), data),
            send(Store(Y, 1), a),
            access(Store(Y, 2), Relaxed),
            access(Store(Z, 1), Relaxed),
        ],
        vec![access(Await(Z, 1), Relaxed), receive(Await(Y, 2), b), access(Load(X), data)],
    ]
};

/// One that another thread's store ends. The reader looks at the flag only then.
const BROKEN_SEQUENCE: Shape = |data, [a, b, ..]| {
    vec![
        vec![access(Store(X, 1), data), send(Store(Y, 1), a)],
        vec![access(Await(Y, 1), Relaxed), access(Store(Y, 2), Relaxed), send(Store(Z, 1), APART)],
        vec![access(Await(Z, 1), Relaxed), receive(Await(Y, 2), b), access(Load(X), data)],
    ]
};

/// Two writes that the reader may both miss.
const REWRITTEN_MESSAGE: Shape = |_, [a, b, ..]| {
    vec![
        vec![access(Store(X, 1), Relaxed), access(Store(X, 2), Relaxed), send(Store(Y, 1), a)],
        vec![receive(Await(Y, 1), b), access(Load(X), Relaxed)],
    ]
};

/// 2+2W.
const TWO_WRITES_EACH: Shape = |_, [a, b, ..]| {
    vec![
        vec![access(Store(X, 1), Relaxed), send(Store(Y, 2), a)],
        vec![access(Store(Y, 1), Relaxed), send(Store(X, 2), b)],
    ]
};

/// S.
const OVERWRITTEN_MESSAGE: Shape = |_, [a, b, ..]| {
    vec![
        vec![access(Store(X, 2), Relaxed), send(Store(Y, 1), a)],
        vec![receive(Await(Y, 1), b), access(Store(X, 1), Relaxed)],
    ]
};

/// R.
const OVERWRITTEN_FLAG: Shape = |_, [a, b, ..]| {
    vec![
        vec![access(Store(X, 1), Relaxed), send(Store(Y, 1), a)],
        vec![fenced_store(Store(Y, 2), b), access(Load(X), Relaxed)],
    ]
};

/// Message passing with nothing but atomic updates.
const EXCHANGED_MESSAGE: Shape = |_, [a, b, ..]| {
    vec![
        vec![access(Swap(X, 1), Relaxed), send(Swap(Y, 1), a)],
        vec![receive(Swap(Y, 2), b), access(Swap(X, 2), Relaxed)],
    ]
};

/// Message passing in which the writer adds, and the reader takes the sum out.
const ADDED_MESSAGE: Shape = |_, [a, b, ..]| {
    vec![
        vec![access(Update(X), Relaxed), access(Update(X), Relaxed), send(Update(Y), a)],
        vec![receive(Await(Y, 10), b), access(Swap(X, 1), Relaxed)],
    ]
};

/// S, with an atomic update for its first write.
const OVERWRITTEN_SUM: Shape = |_, [a, b, ..]| {
    vec![
        vec![access(Update(X), Relaxed), send(Store(Y, 1), a)],
        vec![receive(Await(Y, 1), b), access(Store(X, 1), Relaxed)],
    ]
};

/// The reader may miss a store that has ended a release sequence, and acquire through the older value.
const MISSED_RESET: Shape = |data, [a, b, ..]| {
    vec![
        vec![access(Store(X, 1), data), send(Store(Y, 1), a)],
        vec![access(Await(Y, 1), Relaxed), access(Store(Y, 2), Relaxed), send(Store(Z, 1), APART)],
        vec![access(Await(Z, 1), Relaxed), receive(Load(Y), b), access(Load(X), data)],
    ]
};

/// The reader may miss a store over another thread's.
const MESSAGE_OF_TWO_WRITERS: Shape = |_, [a, b, ..]| {
    vec![
        vec![access(Store(X, 1), Relaxed)],
        vec![access(Await(X, 1), Relaxed), access(Store(X, 2), Relaxed), send(Store(Y, 1), a)],
        vec![receive(Await(Y, 1), b), access(Load(X), Relaxed)],
    ]
};

/// A store that may go before one which releases data, and then does not end its release sequence.
const CONTESTED_FLAG: Shape = |data, [a, b, ..]| {
    vec![
        vec![access(Store(X, 1), data), send(Store(Y, 1), a)],
        vec![access(Store(Y, 2), Relaxed), access(Store(Z, 1), Relaxed)],
        vec![access(Await(Z, 1), Relaxed), receive(Await(Y, 1), b), access(Load(X), data)],
    ]
};

/// A store, and then the fence if `ordering` is one.
fn fenced_store(store: Action, ordering: Ordering) -> Vec<Operation> {
    receive(store, if let Ordering::Operation(_) = ordering { Ordering::None } else { ordering })
}

fn program(shape: Shape, data: Order, orderings: [Ordering; 4], blocks: [u32; 4]) -> Program {
    Program(
        blocks
            .into_iter()
            .zip(shape(data, orderings).iter().map(|thread| thread.concat()))
            .collect(),
    )
}

/// Programs with arbitrary orderings, of which half are ones that work, and their threads in any blocks.
fn variants(shape: Shape, data: Order, count: usize) -> impl Iterator<Item = Program> {
    let (mut dice, all) = (Dice(11), orderings());
    (0..count).map(move |_| {
        let orderings = [(); 4].map(|()| *all.get(dice.below(2 * all.len())).unwrap_or(&LIGHT));
        program(shape, data, orderings, [(); 4].map(|()| dice.below(4) as u32))
    })
}

/// The check itself agrees with the model, but for the order of `fence.sc`s: going by that of one run
/// would hide every race across two of them. With the rules, it accepts all that the whole model does.
fn assert_races_as_in_the_model(programs: impl Iterator<Item = Program>) {
    assert_races_under(programs, [0, 1, 2, 3]);
}

fn assert_races_under(programs: impl Iterator<Item = Program>, seeds: [u64; 4]) {
    let mut verdicts = BTreeSet::new();
    for (seed, program) in seeds.into_iter().cycle().zip(programs) {
        let verdict = model::judge(&program);
        let expected = verdict.has_race_without_fence_sc;
        let races = |has_rules| program.run(&program.compile(has_rules), seed).is_none();
        assert_eq!(races(false), expected, "seed {seed}: {program:?}");
        assert!(verdict.has_race || !races(true), "seed {seed}: {program:?}");
        verdicts.insert(expected);
    }
    assert!(verdicts.contains(&true));
}

#[test]
fn message_passing_races_as_in_the_model_with_every_pair_of_orderings_and_every_scope() {
    let pairs =
        orderings().into_iter().flat_map(|a| orderings().into_iter().map(move |b| [a, b, a, b]));
    let programs: Vec<_> = pairs
        .flat_map(|pair| {
            [0, 1, 2].map(|reader| program(MESSAGE_PASSING, Weak, pair, [0, reader, 0, 0]))
        })
        .collect();
    // No rule excuses a plain load of global memory.
    for program in &programs {
        assert_eq!(
            program.run(&program.compile(true), 0).is_none(),
            model::judge(program).has_race,
            "{program:?}"
        );
    }
    assert_races_as_in_the_model(programs.into_iter());
}

#[test]
fn chains_of_flags_race_as_in_the_model() {
    for shape in [HANDING_BACK, WRC, ISA2] {
        assert_races_as_in_the_model(variants(shape, Weak, 300));
    }
}

#[test]
fn release_sequences_race_as_in_the_model() {
    for shape in [SEQUENCE_OF_UPDATES, SEQUENCE_OF_STORES] {
        assert_races_as_in_the_model(variants(shape, Weak, 150));
    }
    // Under other seeds the reader may first miss the store, and so acquire after all.
    assert_races_under(variants(BROKEN_SEQUENCE, Weak, 150), [0, 4, 8, 12]);
}

/// Two threads of three accesses, or three of two, with fences and pauses between.
fn arbitrary_program(dice: &mut Dice) -> Program {
    let (threads, blocks) = (2 + dice.below(2), 1 + dice.below(4));
    let mut thread = |number: usize| {
        let mut operations = Vec::new();
        for step in 0..6 / threads {
            let scope = if blocks == 1 { [Cta, Gpu][dice.below(2)] } else { Gpu };
            let fence = [Weak, Weak, Acquire, Release, AcqRel, Sc].get(dice.below(12));
            operations.extend(fence.filter(|_| step > 0).map(|&it| Operation(Fence, it, scope)));
            let (word, value) = (dice.below(2), (1 + 3 * number + step) as i32);
            let (action, order) = match dice.below(8) {
                0..3 => (Load(word), Acquire),
                3..6 => (Store(word, value), Release),
                6 => (Update(word), Release),
                _ => (Swap(word, value), [Acquire, Release, AcqRel][dice.below(3)]),
            };
            operations.push(Operation(
                action,
                if dice.below(4) == 0 { order } else { Relaxed },
                scope,
            ));
        }
        (dice.below(blocks) as u32, operations)
    };
    Program((0..threads).map(&mut thread).collect())
}

#[test]
fn a_store_that_goes_before_a_release_does_not_end_its_sequence() {
    let program = program(CONTESTED_FLAG, Weak, [LIGHT; 4], [0, 1, 2, 3]);
    assert!(!model::judge(&program).has_race);
    // The reader waits for ever if the other store comes last.
    let module = program.compile(true);
    let findings = (0..48).map(|seed| program.launch(&module, seed).1);
    assert_eq!(
        BTreeSet::from_iter(findings.map(|kinds| format!("{kinds:?}"))),
        ["[]", "[Deadlock]"].map(String::from).into()
    );
}

#[test]
fn a_load_that_misses_a_store_acquires_what_was_released_before_that() {
    for (scope, blocks) in [(Gpu, [0, 1, 2, 3]), (Cta, [0, 1, 0, 3])] {
        let program = program(MISSED_RESET, Weak, [Ordering::Fence(AcqRel, scope); 4], blocks);
        let module = program.compile(false);
        // The data races if the reader does find that store.
        let outcomes = BTreeSet::from_iter((0..64).filter_map(|seed| program.run(&module, seed)));
        assert!(outcomes.contains(&vec![1, 1, 1, 2, 1]), "{outcomes:?}");
        assert!(outcomes.iter().all(|outcome| outcome[0] != 2), "{outcomes:?}");
    }
}

#[test]
fn no_seed_gives_an_outcome_that_the_model_forbids() {
    let shapes = [
        MESSAGE_PASSING,
        SAMPLED_MESSAGE,
        STORE_BUFFERING,
        LOAD_BUFFERING,
        IRIW,
        WRC,
        ISA2,
        COHERENCE,
        SEQUENCE_OF_UPDATES,
        SEQUENCE_OF_STORES,
        REWRITTEN_MESSAGE,
        TWO_WRITES_EACH,
        OVERWRITTEN_MESSAGE,
        OVERWRITTEN_FLAG,
        EXCHANGED_MESSAGE,
        MESSAGE_OF_TWO_WRITERS,
        ADDED_MESSAGE,
        OVERWRITTEN_SUM,
        MISSED_RESET,
    ];
    let mut dice = Dice(5);
    let named = shapes.into_iter().flat_map(|shape| variants(shape, Relaxed, 30));
    for program in named.chain((0..400).map(|_| arbitrary_program(&mut dice))) {
        let (verdict, module) = (model::judge(&program), program.compile(true));
        for seed in (0..12).filter(|_| !verdict.has_race_without_fence_sc) {
            let outcome = program.run(&module, seed);
            assert!(
                outcome.as_ref().is_some_and(|it| verdict.outcomes.contains(it)),
                "seed {seed} gives {outcome:?} in {program:?}"
            );
        }
    }
}

#[test]
fn some_seed_gives_each_weak_outcome_until_fences_forbid_it() {
    const NONE: Ordering = Ordering::None;
    // The start of the weak outcome, orderings that the ISA says allow it, and ones that forbid it.
    let tests: [(Shape, &[i32], _, _); 20] = [
        (REWRITTEN_MESSAGE, &[0], [NONE, LIGHT], [LIGHT; 2]),
        (REWRITTEN_MESSAGE, &[1], [NONE, LIGHT], [LIGHT; 2]),
        (MESSAGE_PASSING, &[0], [NONE, LIGHT], [LIGHT; 2]),
        (SAMPLED_MESSAGE, &[1, 0], [LIGHT, NONE], [LIGHT; 2]),
        (STORE_BUFFERING, &[0, 0], [NONE; 2], [FULL; 2]),
        (STORE_BUFFERING, &[0, 0], [LIGHT; 2], [FULL; 2]),
        (IRIW, &[0, 0], [LIGHT; 2], [FULL; 2]),
        (WRC, &[0], [NONE, LIGHT], [LIGHT; 2]),
        (ISA2, &[0], [Ordering::Fence(Sc, Cta), LIGHT], [LIGHT; 2]),
        (MESSAGE_OF_TWO_WRITERS, &[1], [APART, LIGHT], [LIGHT; 2]),
        (EXCHANGED_MESSAGE, &[2, 0, 1, 0], [NONE, LIGHT], [LIGHT; 2]),
        (EXCHANGED_MESSAGE, &[2, 0, 1, 0], [LIGHT, NONE], [LIGHT; 2]),
        (LOAD_BUFFERING, &[1, 1], [NONE, LIGHT], [LIGHT; 2]),
        (LOAD_BUFFERING, &[1, 1], [LIGHT, NONE], [LIGHT; 2]),
        (TWO_WRITES_EACH, &[1, 1], [NONE, FULL], [FULL; 2]),
        (TWO_WRITES_EACH, &[1, 1], [APART; 2], [FULL; 2]),
        (TWO_WRITES_EACH, &[1, 1], [LIGHT; 2], [FULL; 2]),
        (OVERWRITTEN_MESSAGE, &[2], [APART, LIGHT], [LIGHT; 2]),
        (OVERWRITTEN_FLAG, &[0, 1, 2], [NONE, FULL], [FULL; 2]),
        (OVERWRITTEN_FLAG, &[0, 1, 2], [FULL, APART], [FULL; 2]),
    ];
    // An H100 shows these across a branch or a barrier: see `gpu.cu`.
    let apart = [APART, BARRIER].into_iter().flat_map(|gap| -> [(Shape, &[i32], _, _); 11] {
        [
            (MESSAGE_PASSING, &[0], [gap, FULL], [FULL; 2]),
            (SAMPLED_MESSAGE, &[1, 0], [FULL, gap], [FULL; 2]),
            (ADDED_MESSAGE, &[10, 11], [gap, FULL], [FULL; 2]),
            (ADDED_MESSAGE, &[0, 21], [gap, FULL], [FULL; 2]),
            (EXCHANGED_MESSAGE, &[2, 0, 1, 0], [gap, FULL], [FULL; 2]),
            (EXCHANGED_MESSAGE, &[2, 0, 1, 0], [FULL, gap], [FULL; 2]),
            (STORE_BUFFERING, &[0, 0], [gap, FULL], [FULL; 2]),
            (LOAD_BUFFERING, &[1, 1], [gap, FULL], [FULL; 2]),
            (OVERWRITTEN_SUM, &[11], [gap, FULL], [FULL; 2]),
            (TWO_WRITES_EACH, &[1, 1], [gap, FULL], [FULL; 2]),
            (ISA2, &[0], [gap, FULL], [FULL; 2]),
        ]
    });
    let in_one_block: [(Shape, &[i32], _, _); 4] = [
        (MESSAGE_PASSING, &[0], [APART, APART], [Ordering::Fence(AcqRel, Cta); 2]),
        (STORE_BUFFERING, &[0, 0], [APART; 2], [Ordering::Fence(Sc, Cta); 2]),
        (LOAD_BUFFERING, &[1, 1], [NONE; 2], [Ordering::Fence(AcqRel, Cta); 2]),
        (TWO_WRITES_EACH, &[1, 1], [APART; 2], [Ordering::Fence(Sc, Cta); 2]),
    ];
    let tests = tests.into_iter().chain(apart).map(|test| (test, [0, 1, 2, 3]));
    for ((shape, weak, loose, tight), blocks) in
        tests.chain(in_one_block.map(|test| (test, [0; 4])))
    {
        for ([a, b], is_allowed) in [(loose, true), (tight, false)] {
            let program = program(shape, Relaxed, [a, b, a, a], blocks);
            let outcomes = model::judge(&program).outcomes;
            assert_eq!(outcomes.iter().any(|it| it.starts_with(weak)), is_allowed, "{program:?}");
            let module = program.compile(true);
            let is_seen =
                (0..128).any(|seed| program.run(&module, seed).unwrap().starts_with(weak));
            assert_eq!(is_seen, is_allowed, "{program:?}");
        }
    }
}
