//! `mma` and `wmma.mma`: which forms exist, and the layouts and arithmetic of each.

use super::arithmetic::Arithmetic;
use super::layout::{Layout, ORDERS};
use super::product::Product;
use crate::ir::{MatrixMultiply, MultiplyForm, Shape, Summation};
use crate::isa::Type::{self, B1, Bf16, E4m3, E5m2, F16, F32, F64, S4, S8, S32, Tf32, U4, U8};
use crate::isa::{Mnemonic, ROUNDINGS, Rejection};

pub(super) fn mma(mnemonic: &mut Mnemonic<'_>) -> Result<MatrixMultiply, Rejection> {
    let sparse = mnemonic.take("sp") || mnemonic.take("sp::ordered_metadata");
    let shape = Shape::take(mnemonic)?;
    let [a_by_rows, b_by_rows] = [mnemonic.require(ORDERS)?, mnemonic.require(ORDERS)?];
    let [d, a] = [mnemonic.take_type()?, mnemonic.take_type()?];
    let [b, c] = [mnemonic.take_type()?, mnemonic.take_type()?];
    let types = [d, a, b, c];
    let in_quads = shape == Shape { m: 8, n: 8, k: 4 } && [a, b] == [F16; 2] && !sparse;
    if in_quads && matches!([d, c], [F16, F16] | [F32, F16 | F32]) {
        return finish(mnemonic, MultiplyForm::QuadPairs { a_by_rows, b_by_rows }, shape, types);
    }

    // In most shapes a row of `A` fills one register in each of four lanes, or two.
    let row_bits = shape.k.saturating_mul(a.bits()) >> u32::from(sparse);
    let exists = match (a, shape.m, sparse) {
        (F64, 8, false) => shape.k == 4,
        (F64, 16, false) => matches!(shape.k, 4 | 8 | 16),
        (U8 | S8 | U4 | S4 | B1, 8, false) => row_bits == 128,
        (F64 | B1, _, true) => false,
        (E4m3 | E5m2, 16, true) => shape.k == 64 && d == F32,
        (_, 16, _) => matches!(row_bits, 128 | 256) && shape.k.is_power_of_two(),
        _ => false,
    };
    if !exists || shape.n != 8 || d != c || !a_by_rows || b_by_rows {
        return Err(shape.refusal());
    }
    let form = if sparse { MultiplyForm::SparseMma } else { MultiplyForm::Mma };
    finish(mnemonic, form, shape, types)
}

pub(super) fn wmma(mnemonic: &mut Mnemonic<'_>) -> Result<MatrixMultiply, Rejection> {
    let shape = Shape::take(mnemonic)?;
    // The layouts say how the matrices lay in memory, which makes no difference to the fragments.
    let orders = [mnemonic.require(ORDERS)?, mnemonic.require(ORDERS)?];
    let types = match [mnemonic.take_type()?, mnemonic.take_type()?] {
        [d @ (F16 | F32), c @ (F16 | F32)] => [d, F16, F16, c],
        [d, a] => [d, a, mnemonic.take_type()?, mnemonic.take_type()?],
    };
    let [_, a, b, _] = types;
    if !shape.suits_wmma(a) || a != b || a.bits() < 8 && orders != [true, false] {
        return Err(shape.refusal());
    }
    finish(mnemonic, MultiplyForm::Wmma, shape, types)
}

/// Checks that the types go together, and takes the modifiers that go with them.
fn finish(
    mnemonic: &mut Mnemonic<'_>,
    form: MultiplyForm,
    shape: Shape,
    types: [Type; 4],
) -> Result<MatrixMultiply, Rejection> {
    let summation = match types {
        [F16 | F32, F16, F16, F16 | F32] | [F32, Bf16, Bf16, F32] | [F32, Tf32, Tf32, F32] => {
            Summation::Float
        }
        [F16 | F32, E4m3 | E5m2, E4m3 | E5m2, _] => Summation::Float8,
        [F64, F64, F64, F64] => Summation::Double(mnemonic.pick(ROUNDINGS).unwrap_or_default()),
        [S32, U8 | S8, U8 | S8, S32] | [S32, U4 | S4, U4 | S4, S32] => {
            Summation::Integer { saturate: mnemonic.take("satfinite") }
        }
        [S32, B1, B1, S32] => {
            mnemonic.require(&[("popc", ())])?;
            Summation::PopulationCount { xor: mnemonic.require(&[("xor", true), ("and", false)])? }
        }
        _ => return Err(shape.refusal()),
    };
    Ok(MatrixMultiply { form, shape, types, summation })
}

pub(super) fn operand_words(op: MatrixMultiply) -> Vec<usize> {
    let sparsity_operands = if op.form == MultiplyForm::SparseMma { &[1, 1][..] } else { &[] };
    layouts(op).0.iter().map(Layout::words).chain(sparsity_operands.iter().copied()).collect()
}

/// The layouts of `D`, `A`, `B` and `C`, and how many elements a row of `A` and a column of `B` hold.
fn layouts(op: MatrixMultiply) -> ([Layout; 4], [u32; 2]) {
    let MatrixMultiply { form, shape, types: [d, a, _, c], .. } = op;
    if let MultiplyForm::QuadPairs { a_by_rows, b_by_rows } = form {
        let [d, c] = [d, c].map(|ty| Layout::quad_accumulator(ty.bits()));
        let [a, b] = [a_by_rows, !b_by_rows].map(Layout::quad_multiplicand);
        return ([d, a, b, c], [4, 4]);
    }
    let is_repeated = form == MultiplyForm::Wmma && a == F16;
    let (bits, k) = if a == B1 { (32, shape.k / 32) } else { (a.bits(), shape.k) };
    let lengths = [k >> u32::from(form == MultiplyForm::SparseMma), k];
    let [a, b] = [0, 1].map(|side| {
        let layout = Layout::multiplicands(Shape { k: lengths[side], ..shape }, bits)[side].clone();
        if is_repeated { layout.repeated() } else { layout }
    });
    let [d, c] = [d, c].map(|ty| Layout::accumulator(shape, ty.bits()));
    ([d, a, b, c], lengths)
}

pub(super) fn product(op: MatrixMultiply) -> Product {
    let (layouts, lengths) = layouts(op);
    let (arithmetic, [_, a, ..]) = (Arithmetic::new(op.summation, op.types), op.types);
    match (op.form, arithmetic) {
        (MultiplyForm::QuadPairs { .. }, Arithmetic::Native { accumulators, .. }) => {
            Product::new(layouts, lengths, Some(8), Arithmetic::Emulated { accumulators })
        }
        (MultiplyForm::Wmma, Arithmetic::Native { elements, accumulators, .. }) if a == Tf32 => {
            Product::new(
                layouts,
                lengths,
                None,
                Arithmetic::Native { elements, accumulators, batch: 4 },
            )
        }
        _ => Product::new(layouts, lengths, None, arithmetic),
    }
}
