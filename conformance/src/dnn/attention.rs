//! Attention and its gradients.

use twinhal::Device;
use twinhal::dnn::DataType::{F16, F32, I32};
use twinhal::dnn::{Attention, Bindings, Graph, Layout, Options};

use super::check::{Check, Style, coarse, setup};
use super::reference::{Attended, Nd};
use crate::{Case, Outcome, cases};

pub(super) const CASES: &[Case] = cases![
    attention_matches_the_reference,
    attention_gradients_match_finite_differences,
    attention_gradients_match_the_reference_over_long_sequences,
    attention_gradients_need_no_memory_for_all_the_scores,
    shorter_key_lengths_leave_no_trace_of_longer_ones,
];

/// The shapes of the queries and the values, whether it is causal, and the key lengths, if any.
type Setting = ([usize; 4], [usize; 4], bool, &'static [i32]);

/// What to compare, and with what.
#[derive(Clone, Copy)]
enum Proof {
    Result,
    FiniteDifferences,
    ChainRule,
}

fn check_attention(
    device: &impl Device,
    settings: &[Setting],
    proof: Proof,
    styles: &[Style],
) -> Outcome {
    let (stream, planner) = setup(device)?;
    for &setting @ (of_q, of_v, causal, lengths) in settings {
        let of_k = [of_v[0], of_v[1], of_v[2], of_q[3]];
        let (qs, ks, vs) = (coarse(&of_q, 1), coarse(&of_k, 2), coarse(&of_v, 3));
        let dys = coarse(&[of_q[0], of_q[1], of_q[2], of_v[3]], 4);
        let sees = |batch: usize, query, key| {
            (!causal || key <= query) && lengths.get(batch).is_none_or(|&len| (key as i32) < len)
        };
        let scale = if lengths.is_empty() { (of_q[3] as f64).powf(-0.5) } else { 0.75 };
        let reference = Attended { scale, sees: &sees };
        let expected: Vec<Nd> = match proof {
            Proof::Result => vec![reference.result([&qs, &ks, &vs])],
            Proof::ChainRule => reference.gradients([&qs, &ks, &vs], &dys).into(),
            Proof::FiniteDifferences => vec![
                qs.gradient(&dys, |qs| reference.result([qs, &ks, &vs])),
                ks.gradient(&dys, |ks| reference.result([&qs, ks, &vs])),
                vs.gradient(&dys, |vs| reference.result([&qs, &ks, vs])),
            ],
        };
        for &style in styles {
            let mut check = Check::new(style);
            if style.0 != F32 && !matches!(proof, Proof::Result) {
                // Tensor cores round the weights, the result and the gradient of the scores.
                check.tolerance *= 3.0;
            }
            let (g, [q, k, v, dy]) = (&check.graph, check.inputs([&qs, &ks, &vs, &dys])?);
            let mut how = if causal { Attention::default().causal() } else { Attention::default() };
            if !lengths.is_empty() {
                how = how.key_lengths(check.integers(lengths)?).scale(0.75);
            }
            let found = match proof {
                Proof::Result => vec![g.attention(q, k, v, &how)?],
                _ => g
                    .attention_gradients(q, k, v, dy, &how)
                    .map(|d| vec![d.queries, d.keys, d.values])?,
            };
            if let [_, keys, _] = found[..] {
                // One that is computed in the user's tensor is read from there.
                check.expect(setting, g.mul(keys, 1.0)?, expected[1].clone())?;
            }
            for (tensor, values) in found.into_iter().zip(&expected) {
                check.expect(setting, tensor, values.clone())?;
            }
            check.run(&stream, &planner)?;
        }
    }
    Ok(())
}

fn attention_matches_the_reference(device: &impl Device) -> Outcome {
    let settings: [Setting; 8] = [
        ([1, 4, 20, 16], [1, 2, 20, 16], true, &[]),
        ([2, 2, 5, 8], [2, 2, 12, 16], false, &[]),
        ([1, 1, 70, 3], [1, 1, 9, 5], true, &[]),
        ([1, 1, 6, 18], [1, 1, 70, 66], false, &[]),
        ([4, 2, 3, 4], [4, 1, 6, 2], true, &[2, 0, 99, -1]),
        ([4, 2, 9, 8], [4, 1, 20, 8], true, &[2, 0, i32::MAX, i32::MIN]),
        ([2, 2, 1, 8], [2, 2, 140, 8], false, &[131, 7]),
        ([1, 1, 1, 2], [1, 1, 300, 3], false, &[290]),
    ];
    check_attention(device, &settings, Proof::Result, &Vec::from_iter(Style::all()))
}

fn attention_gradients_match_finite_differences(device: &impl Device) -> Outcome {
    let settings: [Setting; 4] = [
        ([1, 2, 3, 4], [1, 2, 5, 2], false, &[]),
        ([1, 4, 3, 2], [1, 2, 3, 3], true, &[]),
        ([3, 2, 3, 2], [3, 1, 4, 2], true, &[2, 0, 4]),
        ([1, 2, 4, 8], [1, 1, 5, 8], false, &[]),
    ];
    check_attention(device, &settings, Proof::FiniteDifferences, &Vec::from_iter(Style::all()))
}

fn attention_gradients_match_the_reference_over_long_sequences(device: &impl Device) -> Outcome {
    let settings: [Setting; 4] = [
        ([1, 2, 128, 8], [1, 2, 128, 8], false, &[]),
        ([1, 2, 70, 16], [1, 1, 140, 8], true, &[]),
        ([4, 2, 20, 8], [4, 1, 140, 8], false, &[70, 0, 999, -1]),
        ([1, 1, 20, 72], [1, 1, 12, 80], true, &[9]),
    ];
    check_attention(device, &settings, Proof::ChainRule, &Vec::from_iter(Style::all().step_by(3)))
}

fn attention_gradients_need_no_memory_for_all_the_scores(device: &impl Device) -> Outcome {
    let (stream, mut planner) = setup(device)?;
    for (data_type, options) in [
        (F32, Options::default()),
        (F16, Options::default()),
        (F16, Options::default().deterministic()),
    ] {
        let (g, layout) = (Graph::new(), Layout::new(data_type, [1, 2, 16384, 64]));
        let x = g.input("x", layout.clone())?;
        g.output("y", g.attention_gradients(x, x, x, x, &Attention::default().causal())?.keys)?;
        planner = planner.with_options(options);
        let plan = planner.plan(&stream, &g, &Bindings::new())?;
        assert!(plan.explain().scratch_bytes < 20 * layout.elements() as u64, "{}", plan.explain());
    }
    Ok(())
}

fn shorter_key_lengths_leave_no_trace_of_longer_ones(device: &impl Device) -> Outcome {
    let ((stream, planner), g) = (setup(device)?, Graph::new());
    let (q, k) = (Layout::new(F32, [2, 4, 40, 8]), Layout::new(F32, [2, 2, 300, 8]));
    let how = Attention::default().key_lengths(g.input("lengths", Layout::new(I32, [2]))?);
    let mut bindings = Bindings::new();
    let mut half = |name, layout: Layout| {
        let values = Vec::from_iter((0..layout.span()).map(|n| (n as f32).sin()));
        bindings.bind(name, stream.upload(&values)?);
        g.cast(g.input(name, layout)?, F16)
    };
    let (q, k) = (half("q", q)?, half("k", k)?);
    let d = g.attention_gradients(q, k, k, q, &how)?;
    let mut results = Vec::new();
    for (name, tensor) in
        [("y", g.attention(q, k, k, &how)?), ("dq", d.queries), ("dk", d.keys), ("dv", d.values)]
    {
        g.output(name, g.cast(tensor, F32)?)?;
        let buffer = stream.alloc::<f32>(g.layout(name)?.span())?;
        bindings.bind(name, &buffer);
        results.push((name, buffer));
    }
    let plan = planner.plan(&stream, &g, &bindings)?;
    for lengths in [[300, 300], [0, 10]] {
        stream.execute(&plan, &bindings.clone().with("lengths", stream.upload(&lengths)?))?;
    }
    for (name, buffer) in results {
        let values = stream.download(&buffer)?;
        let (empty, short) = values.split_at(values.len() / 2);
        assert!(empty.iter().all(|&x| x == 0.0), "{name} of a batch with no keys");
        assert!(short.iter().all(|x| x.is_finite()) && short[8] != 0.0, "{name}");
        if matches!(name, "dk" | "dv") {
            let mut hidden = short.chunks(300 * 8).flat_map(|group| &group[10 * 8..]);
            assert!(hidden.all(|&x| x == 0.0), "{name} of hidden keys");
        }
    }
    Ok(())
}
