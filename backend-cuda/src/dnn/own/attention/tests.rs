use twinhal::dnn::DataType::{self, Bf16, F16, F32};
use twinhal::dnn::{Attention, Graph, Pairing, Tensor};
use twinhal::{Argument, Device, Launch, Operand, Platform, Result};
use twinhal_mock::Simulator;

use super::Padding;
use super::flash::FORWARD;
use crate::dnn::own::tests::{agree_with_the_simulator, agree_within};

#[test]
fn each_kind_of_region_gives_what_the_simulator_gives() -> Result<()> {
    agree_with_the_simulator(&[
        (&[&[1, 4, 3, 2], &[1, 2, 5, 2]], |g, t| {
            g.attention(t[0], t[1], t[1], &Attention::default().causal())
        }),
        (&[&[1, 2, 67, 3], &[1, 1, 70, 3], &[1, 1, 70, 18]], |g, t| {
            g.attention(t[0], t[1], t[2], &Attention::default().causal())
        }),
        (&[&[1, 1, 70, 3], &[1, 1, 3, 3]], |g, t| {
            g.attention(t[0], t[1], t[1], &Attention::default().causal_top_left())
        }),
        (&[&[4, 1, 6, 2], &[4, 1, 5, 2], &[4]], |g, t| {
            g.attention(t[0], t[1], t[1], &Attention::default().causal().key_lengths(t[2]))
        }),
        (&[&[4, 1, 6, 2], &[4, 1, 5, 2], &[4]], |g, t| {
            g.attention(t[0], t[1], t[1], &Attention::default().key_lengths(t[2]))
        }),
        (&[&[4, 3, 2, 8], &[4, 1, 5, 8], &[4]], |g, t| {
            g.attention(t[0], t[1], t[1], &Attention::default().causal().key_lengths(t[2]))
        }),
        (&[&[1, 2, 1, 72], &[1, 1, 70, 72], &[1, 1, 70, 16]], |g, t| {
            g.attention(t[0], t[1], t[2], &Attention::default())
        }),
        (&[&[1, 2, 66, 3], &[1, 1, 70, 3], &[1, 1, 70, 2], &[1, 2, 66, 2]], |g, t| {
            let all =
                g.attention_gradients(t[0], t[1], t[2], t[3], &Attention::default().causal())?;
            let flat = |x| g.reshape(x, [g.shape(x)?.iter().product()]);
            g.concatenate(&[flat(all.queries)?, flat(all.keys)?, flat(all.values)?], 0)
        }),
    ])
}

/// Checks `build` of inputs that are cast to `data_type`, and that it runs on these `kernels`.
fn check(
    (data_type, kernels): (DataType, &[&str]),
    shapes: &[&[usize]],
    build: impl Fn(&Graph, &[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<()> {
    let tolerance = match data_type {
        F16 => 4e-3,
        Bf16 => 3e-2,
        _ => 1e-5,
    };
    let used = agree_within(tolerance, shapes, |g, given| {
        let cast = |&x| if g.data_type(x)? == F32 { g.cast(x, data_type) } else { Ok(x) };
        let results = build(g, &given.iter().map(cast).collect::<Result<Vec<_>>>()?)?;
        // The comparison takes no NaN.
        let flat =
            |x| g.reshape(g.select(g.equal(x, x)?, x, 99.0)?, [g.shape(x)?.iter().product()]);
        g.concatenate(&results.into_iter().map(flat).collect::<Result<Vec<_>>>()?, 0)
    })?;
    for kernel in kernels {
        let name = format!("twinhal_{}", kernel.replace('T', &data_type.name()));
        assert!(used.contains(&name), "{name} is not among {used:?}");
    }
    Ok(())
}

/// A table of `[batch, entries]` that steps through `0..pages`.
fn table(g: &Graph, shape: [usize; 2], pages: i32) -> Result<Tensor> {
    g.reshape(g.rem(g.mul(g.arange(shape[0] * shape[1])?, 5)?, pages)?, shape)
}

/// Each type with each length of a row that has kernels, and a head dimension that it pads.
const ROWS: [(DataType, usize, usize); 8] = [
    (F32, 64, 12),
    (F32, 128, 128),
    (F16, 64, 64),
    (F16, 128, 72),
    (F16, 256, 136),
    (Bf16, 64, 8),
    (Bf16, 128, 128),
    (Bf16, 256, 256),
];

#[test]
fn every_kernel_for_tensor_cores_gives_what_the_simulator_gives() -> Result<()> {
    for (data_type, padded, dim) in ROWS {
        let how = Attention::default().causal();
        let names =
            ["decode", "flash", "flash_queries", "flash_keys"].map(|it| format!("{it}_T_{padded}"));
        let names =
            Vec::from_iter(names.iter().map(String::as_str).take(if padded > 128 { 2 } else { 4 }));
        check(
            (data_type, &names),
            &[&[1, 2, 19, dim], &[1, 1, 70, dim], &[1, 1, 70, dim]],
            |g, t| {
                let mut results = vec![
                    g.attention(g.slice(t[0], 2, 0..2)?, t[1], t[2], &how)?,
                    g.attention(t[0], t[1], t[2], &how)?,
                ];
                if padded <= 128 {
                    let d = g.attention_gradients(t[0], t[1], t[2], t[0], &how)?;
                    results.extend([d.queries, d.keys, d.values]);
                }
                Ok(results)
            },
        )?;
    }
    Ok(())
}

#[test]
fn every_kernel_takes_a_window_a_cap_a_bias_and_lengths_out_of_range() -> Result<()> {
    for (data_type, dim, queries, kernels) in [
        (F16, 8, 70, &["flash_T_64", "flash_keys_T_64"][..]),
        (F32, 4, 18, &["flash_T_64", "flash_keys_T_64"]),
        (Bf16, 8, 5, &["decode_T_64"]),
        (F32, 3, 70, &["attention", "attention_gradient_keys"]),
        (F32, 3, 2, &["attention_thin"]),
    ] {
        let shapes = [&[4, 2, queries, dim][..], &[4, 1, 90, dim], &[4], &[2, queries, 90]];
        check((data_type, kernels), &shapes, |g, t| {
            let bias = g.select(g.less(t[3], -0.5)?, f32::NEG_INFINITY, t[3])?;
            let how = Attention::default().key_lengths(t[2]).window(9).soft_cap(0.5).bias(bias);
            let d = g.attention_gradients(t[0], t[1], t[1], t[0], &how)?;
            Ok(vec![g.attention(t[0], t[1], t[1], &how)?, d.queries, d.keys, d.values])
        })?;
    }
    Ok(())
}

/// With a scale so small that the scores are near 1, and then with values of which some are infinite.
#[test]
fn the_largest_f32_stays_finite_and_an_infinity_is_a_nan_in_every_kernel() -> Result<()> {
    for (dim, queries, kernel) in [
        (4, 40, "flash_T_64"),
        (4, 2, "decode_T_64"),
        (3, 40, "attention"),
        (3, 2, "attention_thin"),
    ] {
        check((F32, &[kernel]), &[&[1, 1, queries, dim], &[1, 1, 6, dim]], |g, t| {
            let [largest, infinite] =
                [f32::MAX, f32::INFINITY].map(|it| g.select(g.greater(t[1], 0.9)?, it, t[1]));
            let (infinite, how) = (infinite?, Attention::default());
            Ok(vec![
                g.attention(g.mul(t[0], 1e-30)?, largest?, t[1], &how.clone().scale(1e-8))?,
                g.attention(t[0], infinite, t[1], &how)?,
                g.attention(t[0], t[1], infinite, &how)?,
            ])
        })?;
    }
    Ok(())
}

/// The cache has 11 pages, and only the second sequence has the twelfth.
#[test]
fn a_page_that_does_not_exist_reads_as_nan() -> Result<()> {
    for (data_type, dim, queries, kernel) in
        [(F16, 8, 40, "flash_T_64"), (F32, 8, 2, "decode_T_64"), (F32, 3, 5, "attention_thin")]
    {
        check((data_type, &[kernel]), &[&[2, 2, queries, dim], &[11, 2, 7, dim]], |g, t| {
            let how = Attention::default().pages(table(g, [2, 6], 12)?);
            Ok(vec![g.attention(t[0], t[1], t[1], &how)?])
        })?;
    }
    Ok(())
}

#[test]
fn warps_and_blocks_share_a_long_cache() -> Result<()> {
    check((F16, &["decode_T_64"]), &[&[1, 10, 1, 8], &[1, 1, 500, 8]], |g, t| {
        Ok(vec![g.attention(t[0], t[1], t[1], &Attention::default())?])
    })?;
    check((F32, &["decode_join_T"]), &[&[1, 2, 1, 4], &[1, 1, 1100, 4]], |g, t| {
        Ok(vec![g.attention(t[0], t[1], t[1], &Attention::default())?])
    })
}

/// The positions are -1, 0, 2 and `i32::MAX`, so two tokens are dropped.
#[test]
fn a_decoding_step_is_one_launch() -> Result<()> {
    for (data_type, dim, rope) in [
        (F16, 64, Some((Pairing::Halves, 32))),
        (F32, 12, Some((Pairing::Interleaved, 5))),
        (Bf16, 136, None),
    ] {
        let shapes = [&[4, 4, 1, dim][..], &[4, 1, 20, dim], &[4], &[rope.map_or(1, |it| it.1)]];
        let used = agree_within(2e-2, &shapes, |g, t| {
            let (heads, position) = (g.cast(t[0], data_type)?, g.reshape(t[2], [4, 1, 1])?);
            let turned = |x| rope.map_or(Ok(x), |(pairing, _)| g.rope(x, position, t[3], pairing));
            let (q, k) = (turned(g.slice(heads, 1, 0..2)?)?, turned(g.slice(heads, 1, 2..3)?)?);
            let append = |x| g.update_slice(g.cast(t[1], data_type)?, 2, position, x);
            let (k, v) = (append(k)?, append(g.slice(heads, 1, 3..4)?)?);
            let y = g.attention(q, k, v, &Attention::default().key_lengths(g.add(t[2], 1)?))?;
            g.concatenate(&[g.reshape(y, [4, 1, 2, dim])?, k, v], 2)
        })?;
        let others = Vec::from_iter(used.iter().filter(|name| !name.contains("map")));
        assert!(matches!(others[..], [only] if only.contains("decode")), "{used:?}");
    }
    Ok(())
}

#[test]
fn tokens_are_turned_and_paged_as_on_the_simulator() -> Result<()> {
    for (dim, pairs, vector) in [(7, 3, 1), (40, 16, 8)] {
        let names =
            ["rope_halves", "rope_interleaved", "update_pages"].map(|it| format!("{it}_{vector}"));
        let shapes = [&[4, 2, 3, dim][..], &[4], &[pairs], &[11, 2, 2, dim]];
        check((F32, &names.each_ref().map(String::as_str)), &shapes, |g, t| {
            let turned = |pairing| g.rope(t[0], g.reshape(t[1], [4, 1, 1])?, t[2], pairing);
            let updated = g.update_pages(t[3], table(g, [4, 3], 12)?, t[1], t[0])?;
            Ok(vec![turned(Pairing::Halves)?, turned(Pairing::Interleaved)?, updated])
        })?;
    }
    Ok(())
}

#[test]
fn padding_clamps_the_lengths_and_zeroes_only_the_batches_with_no_keys() -> Result<()> {
    let device = Simulator::new().open(0)?;
    let (stream, kernel) = (device.stream()?, device.load(FORWARD.ptx)?.untyped(Padding::KERNEL)?);
    let (given, result) = (stream.upload(&[-1, 0, 2, i32::MAX])?, stream.upload(&[9_u128; 8])?);
    let (queries, keys) = (stream.alloc::<i32>(4)?, stream.alloc::<i32>(4)?);
    let padding = [Argument::value(Padding {
        given: given.address(),
        limits: [queries.address(), keys.address()],
        result: result.address(),
        batch_words: 2,
        min_keys: 1,
        all: [3, 5],
    })];
    let [of_queries, of_keys] = [&queries, &keys].map(|limit| Operand::write(limit.view()));
    let operands =
        [Operand::read(given.view()), Operand::write(result.view()), of_queries, of_keys];
    // SAFETY: the simulator stops a kernel that leaves its operands.
    unsafe { stream.launch_unchecked(&kernel, Launch::new(4, 32), &padding[..], &operands) }?;
    assert_eq!(
        (stream.download(&queries)?, stream.download(&keys)?),
        (vec![3; 4], vec![0, 0, 2, 5])
    );
    assert_eq!(stream.download(&result)?, [0, 0, 0, 0, 9, 9, 9, 9]);
    Ok(())
}
