//! Reductions, and what is made of them: softmax, normalization and attention.

use twinhal::Device;
use twinhal::dnn::{Attention, DataType, Norm, Reduction, Tensor};

use super::check::{Check, Style, in_every_style, round, setup};
use super::reference::{Fold, Nd, attention, greatest, mean, sum};
use crate::{Case, Outcome, cases};

pub(super) const CASES: &[Case] = cases![
    reductions_match_the_reference_over_any_axes,
    a_long_sum_keeps_its_precision,
    softmax_and_its_gradient_match_the_reference,
    normalizations_and_their_gradients_match_the_reference,
    normalization_is_accurate_around_a_large_mean,
    batch_norm_uses_the_statistics_it_is_given_and_reports_those_it_finds,
    attention_matches_the_reference,
    attention_gradients_match_finite_differences,
];

const EPSILON: f32 = 0.0625;

/// Values that every type holds exactly, so that one reference serves all styles.
fn coarse(shape: &[usize], seed: u64) -> Nd {
    let mut random = fastrand::Rng::with_seed(seed);
    Nd::new(shape, |_| round(random.f64() * 2.0 - 1.0, DataType::Bf16))
        .map(|x| round(x, DataType::F16))
}

fn reductions_match_the_reference_over_any_axes(device: &impl Device) -> Outcome {
    let kinds: &[(Reduction, Fold<'_>)] = &[
        (Reduction::Sum, &sum),
        (Reduction::Mean, &mean),
        (Reduction::Product, &|all| all.iter().product()),
        (Reduction::Max, &greatest),
        (Reduction::Min, &|all| all.iter().copied().fold(f64::INFINITY, f64::min)),
        (Reduction::AbsMax, &|all| all.iter().map(|x| x.abs()).fold(0.0, f64::max)),
        (Reduction::L1, &|all| all.iter().map(|x| x.abs()).sum()),
        (Reduction::L2, &|all| all.iter().map(|x| x * x).sum::<f64>().sqrt()),
    ];
    in_every_style(device, |check| {
        // Near 1 in size, so that the product of them all is too.
        let sizes = check.random(&[3, 8, 2, 5], 0.85, 1.2);
        let (x, xs) = check
            .input_of(sizes.zip(&coarse(&sizes.shape, 1), |x, sign| x.copysign(sign + 0.5)))?;
        for axes in [&[3][..], &[1], &[2, 3], &[0, 2], &[0, 1, 2, 3], &[]] {
            for &(how, function) in kinds {
                check.expect(
                    (how, axes),
                    check.graph.reduce(x, how, axes)?,
                    xs.reduce(axes, function),
                )?;
            }
        }
        Ok(())
    })
}

fn a_long_sum_keeps_its_precision(device: &impl Device) -> Outcome {
    let (stream, planner) = setup(device)?;
    Style::all().step_by(3).try_for_each(|style| {
        let check = Check::new(style);
        let (x, xs) = check.input_of(check.random(&[1], 0.3, 0.4))?;
        let many = check.graph.broadcast(x, [150_000])?;
        check.expect(
            "sum",
            check.graph.reduce(many, Reduction::Sum, [0])?,
            xs.map(|x| x * 150_000.0),
        )?;
        check.run(&stream, &planner).map(drop)
    })
}

fn softmax_and_its_gradient_match_the_reference(device: &impl Device) -> Outcome {
    let (xs, dys) = (coarse(&[2, 8, 3], 1), coarse(&[2, 8, 3], 2));
    let gradients = [0, 1, 2].map(|axis| xs.gradient(&dys, |xs| xs.softmax(axis)));
    in_every_style(device, |check| {
        let (g, (x, _), (dy, _)) =
            (&check.graph, check.input_of(xs.clone())?, check.input_of(dys.clone())?);
        for (axis, gradient) in gradients.iter().enumerate() {
            let y = g.softmax(x, axis)?;
            check.expect(axis, y, xs.softmax(axis))?;
            check.expect(("gradient", axis), g.softmax_gradient(y, dy, axis)?, gradient.clone())?;
        }
        check.expect("large", g.softmax(g.mul(x, 1024.0)?, 1)?, xs.map(|x| x * 1024.0).softmax(1))
    })
}

fn normalize(norm: Norm, [x, scale, bias]: [&Nd; 3]) -> Nd {
    let (axes, shape): (&[usize], &[usize]) = match norm {
        Norm::Batch => (&[0, 2, 3], &[3, 1, 1]),
        Norm::Instance => (&[2, 3], &[3, 1, 1]),
        _ => (&[2, 3], &scale.shape),
    };
    let standard = x.standardize(axes, norm != Norm::Rms, EPSILON.into());
    standard
        .zip(&scale.reshape(shape), |x, scale| x * scale)
        .zip(&bias.reshape(shape), |x, bias| x + bias)
}

fn normalizations_and_their_gradients_match_the_reference(device: &impl Device) -> Outcome {
    let (xs, dys) = (coarse(&[2, 3, 2, 4], 1), coarse(&[2, 3, 2, 4], 2));
    let kinds: [(_, &[usize]); 4] =
        [(Norm::Batch, &[3]), (Norm::Instance, &[3]), (Norm::Layer, &[2, 4]), (Norm::Rms, &[2, 4])];
    for (norm, shape) in kinds {
        let scales = coarse(shape, 3);
        let biases = coarse(shape, 4).map(|bias| if norm == Norm::Rms { 0.0 } else { bias });
        let dxs = xs.gradient(&dys, |xs| normalize(norm, [xs, &scales, &biases]));
        let d_scales = scales.gradient(&dys, |scales| normalize(norm, [&xs, scales, &biases]));
        let d_biases = biases.gradient(&dys, |biases| normalize(norm, [&xs, &scales, biases]));
        in_every_style(device, |check| {
            let (g, [x, dy, scale, bias]) =
                (&check.graph, inputs(check, [&xs, &dys, &scales, &biases])?);
            let y = match norm {
                Norm::Batch => g.batch_norm_training(x, scale, bias, EPSILON)?.output,
                Norm::Instance => g.instance_norm(x, scale, bias, EPSILON)?,
                Norm::Layer => g.layer_norm(x, scale, bias, EPSILON)?,
                _ => g.rms_norm(x, scale, EPSILON)?,
            };
            check.expect(norm, y, normalize(norm, [&xs, &scales, &biases]))?;
            let gradients = g.norm_gradients(norm, x, scale, dy, EPSILON)?;
            check.expect((norm, "input"), gradients.input, dxs.clone())?;
            check.expect((norm, "scale"), gradients.scale, d_scales.clone())?;
            check.expect((norm, "bias"), gradients.bias, d_biases.clone())
        })?;
    }
    Ok(())
}

fn inputs<const N: usize>(check: &Check, values: [&Nd; N]) -> Outcome<[Tensor; N]> {
    let tensors = values.iter().map(|&values| Ok(check.input_of(values.clone())?.0));
    let tensors = tensors.collect::<Outcome<Vec<_>>>()?;
    Ok(std::array::from_fn(|n| tensors[n]))
}

fn normalization_is_accurate_around_a_large_mean(device: &impl Device) -> Outcome {
    let ((stream, planner), check) = (setup(device)?, Check::new(Style::PLAIN));
    let xs = Nd::new(&[2, 16], |index| 8192.0 + (index[1] * index[1] % 7) as f64);
    let [x, one] = inputs(&check, [&xs, &Nd::new(&[16], |_| 1.0)])?;
    let ys = xs.standardize(&[1], true, EPSILON.into()).map(|y| y + 1.0);
    check.expect("y", check.graph.layer_norm(x, one, one, EPSILON)?, ys)?;
    check.run(&stream, &planner).map(drop)
}

fn batch_norm_uses_the_statistics_it_is_given_and_reports_those_it_finds(
    device: &impl Device,
) -> Outcome {
    let (xs, scales, biases) = (coarse(&[2, 3, 2, 4], 1), coarse(&[3], 2), coarse(&[3], 3));
    let means = xs.reduce(&[0, 2, 3], mean);
    let variances = xs.zip(&means, |x, mean| (x - mean).powi(2)).reduce(&[0, 2, 3], mean);
    in_every_style(device, |check| {
        let (g, [x, scale, bias]) = (&check.graph, inputs(check, [&xs, &scales, &biases])?);
        let found = g.batch_norm_training(x, scale, bias, EPSILON)?;
        check.expect("mean", found.mean, means.reshape(&[3]))?;
        check.expect("variance", found.variance, variances.reshape(&[3]))?;
        let y = g.batch_norm(x, [scale, bias, found.mean, found.variance], EPSILON)?;
        check.expect("inference", y, normalize(Norm::Batch, [&xs, &scales, &biases]))
    })
}

/// The shapes of the queries and the values, whether it is causal, and the key lengths, if any.
type Setting = ([usize; 4], [usize; 4], bool, &'static [i32]);

/// Checks a setting, with the gradients or without.
fn check_attention(device: &impl Device, setting: Setting, has_gradients: bool) -> Outcome {
    let (of_q, of_v, causal, lengths) = setting;
    let of_k = [of_v[0], of_v[1], of_v[2], of_q[3]];
    let (qs, ks, vs) = (coarse(&of_q, 1), coarse(&of_k, 2), coarse(&of_v, 3));
    let scale = if lengths.is_empty() { (of_q[3] as f64).powf(-0.5) } else { 0.75 };
    let attend = |tensors: [&Nd; 3]| {
        attention(tensors, scale, |batch, query, key| {
            (!causal || key <= query) && lengths.get(batch).is_none_or(|&len| (key as i32) < len)
        })
    };
    let ys = attend([&qs, &ks, &vs]);
    let dys = coarse(&ys.shape, 4);
    let gradients = has_gradients.then(|| {
        let dq = qs.gradient(&dys, |qs| attend([qs, &ks, &vs]));
        let dk = ks.gradient(&dys, |ks| attend([&qs, ks, &vs]));
        [dq, dk, vs.gradient(&dys, |vs| attend([&qs, &ks, vs]))]
    });
    in_every_style(device, |check| {
        let (g, [q, k, v, dy]) = (&check.graph, inputs(check, [&qs, &ks, &vs, &dys])?);
        let mut how = if causal { Attention::default().causal() } else { Attention::default() };
        if !lengths.is_empty() {
            how = how.key_lengths(check.integers(lengths)?).scale(0.75);
        }
        let Some([dq, dk, dv]) = gradients.clone() else {
            return check.expect(setting, g.attention(q, k, v, &how)?, ys.clone());
        };
        let found = g.attention_gradients([q, k, v], dy, &how)?;
        check.expect((setting, "queries"), found.queries, dq)?;
        check.expect((setting, "keys"), found.keys, dk)?;
        check.expect((setting, "values"), found.values, dv)
    })
}

fn attention_matches_the_reference(device: &impl Device) -> Outcome {
    let settings: [Setting; 5] = [
        ([1, 4, 20, 16], [1, 2, 20, 16], true, &[]),
        ([2, 2, 5, 8], [2, 2, 12, 16], false, &[]),
        ([1, 1, 70, 3], [1, 1, 9, 5], true, &[]),
        ([4, 2, 3, 4], [4, 1, 6, 2], true, &[2, 0, 99, -1]),
        ([1, 1, 1, 2], [1, 1, 300, 3], false, &[290]),
    ];
    settings.into_iter().try_for_each(|setting| check_attention(device, setting, false))
}

fn attention_gradients_match_finite_differences(device: &impl Device) -> Outcome {
    let settings: [Setting; 3] = [
        ([1, 2, 3, 4], [1, 2, 5, 2], false, &[]),
        ([1, 4, 3, 2], [1, 2, 3, 3], true, &[]),
        ([3, 2, 3, 2], [3, 1, 4, 2], true, &[2, 0, 4]),
    ];
    settings.into_iter().try_for_each(|setting| check_attention(device, setting, true))
}
