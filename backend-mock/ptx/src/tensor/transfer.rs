//! Moves of fragments: `ldmatrix`, `stmatrix`, `movmatrix`, `wmma.load` and `wmma.store`.

use std::array;
use std::sync::OnceLock;

use super::layout::{Layout, ORDERS, Position};
use crate::ir::{MatrixOp, Shape};
use crate::isa::{ElementPlace, MatrixTransfer, Mnemonic, Rejection, SEGMENT_BYTES, Type};

/// The layout of an 8 × 8 matrix of 16-bit elements.
fn square() -> Layout {
    Layout::accumulator(Shape { m: 8, n: 8, k: 8 }, 16)
}

/// Takes the modifiers that name such a matrix.
fn take_square(mnemonic: &mut Mnemonic<'_>) -> Result<(), Rejection> {
    mnemonic.require(&[("m8n8", ())])?;
    mnemonic.require(&[("b16", ())])
}

/// `ldmatrix` and `stmatrix`, for which each lane gives the address of one row.
pub(super) fn rows(mnemonic: &mut Mnemonic<'_>) -> Result<MatrixTransfer, Rejection> {
    take_square(mnemonic)?;
    let count = mnemonic.require(&[("x1", 1), ("x2", 2), ("x4", 4)])?;
    let (element_bytes, lines) = pieces(&square(), !mnemonic.take("trans"));
    let places = (0..count).flat_map(|matrix| {
        lines.iter().map(move |lanes| {
            lanes.map(|place| ElementPlace {
                address_lane: 8 * matrix + place.row as usize,
                row: 0,
                ..place
            })
        })
    });
    let stores = mnemonic.opcode == "stmatrix";
    Ok(MatrixTransfer {
        stores,
        element_bytes,
        places: places.collect(),
        alignment: SEGMENT_BYTES as u32,
        stride: None,
        segments: OnceLock::new(),
    })
}

pub(super) fn movmatrix(mnemonic: &mut Mnemonic<'_>) -> Result<MatrixOp, Rejection> {
    take_square(mnemonic)?;
    mnemonic.require(&[("trans", ())])?;
    Ok(MatrixOp::Transpose)
}

/// `wmma.load` and `wmma.store`.
pub(super) fn wmma(mnemonic: &mut Mnemonic<'_>) -> Result<MatrixTransfer, Rejection> {
    let stores = mnemonic.require(&[("load", false), ("store", true)])?;
    let matrices: &[_] =
        if stores { &[("d", None)] } else { &[("a", Some(0)), ("b", Some(1)), ("c", None)] };
    let side = mnemonic.require(matrices)?;
    let (shape, by_rows, ty) =
        (Shape::take(mnemonic)?, mnemonic.require(ORDERS)?, mnemonic.take_type()?);
    // The rows of `B` run along its outer index.
    let inner_is_contiguous = by_rows != (side == Some(1));
    let suits = |types: &[Type]| types.iter().any(|&ty| shape.suits_wmma(ty));
    let exists = match (side, ty) {
        (Some(_), _) => suits(&[ty]) && (inner_is_contiguous || ty.bits() >= 8),
        (None, Type::F16 | Type::F64) => suits(&[ty]),
        (None, Type::F32) => suits(&[Type::F16, Type::Tf32]),
        (None, Type::S32) => suits(&[Type::S8, Type::S4, Type::B1]),
        (None, _) => false,
    };
    if !exists {
        return Err(shape.refusal());
    }
    let (layout, outer, inner) = match side {
        Some(side) => {
            let layout = Layout::multiplicands(shape, ty.bits())[side].clone();
            (
                if ty == Type::F16 { layout.repeated() } else { layout },
                [shape.m, shape.n][side],
                shape.k,
            )
        }
        None => (Layout::accumulator(shape, ty.bits()), shape.m, shape.n),
    };
    let line = if inner_is_contiguous { inner } else { outer };
    let (element_bytes, places) = pieces(&layout, inner_is_contiguous);
    let alignment = (SEGMENT_BYTES as u32).min(line * ty.bits() / 8);
    Ok(MatrixTransfer {
        stores,
        element_bytes,
        places,
        alignment,
        stride: Some((ty.bits(), line)),
        segments: OnceLock::new(),
    })
}

/// Cuts a fragment into whole registers, or pairs of them, if their elements are neighbours in memory, or else
/// into elements. Gives the size of those pieces, and their places.
fn pieces(layout: &Layout, inner_is_contiguous: bool) -> (u32, Vec<[ElementPlace; 32]>) {
    let bits = layout.element_bits;
    let place = |lane, element| {
        let Position { outer, inner } = layout.position(lane, element);
        if inner_is_contiguous { (outer, inner) } else { (inner, outer) }
    };
    let together = if bits <= 32 && place(0, 1) == (0, 1) { (32 / bits).max(2) } else { 1 };
    let places = (0..layout.elements()).step_by(together as usize).map(|element| {
        array::from_fn(|lane| {
            let (row, along) = place(lane, element);
            ElementPlace { address_lane: lane, row, offset: along * bits / 8 }
        })
    });
    (together * bits / 8, places.collect())
}
