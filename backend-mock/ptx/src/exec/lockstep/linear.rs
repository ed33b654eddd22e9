//! Index arithmetic on [`Affine`] values, once for the whole block.
//!
//! A value of 64 bits takes part if its upper word is uniform, as that of an address nearly always is.

use crate::ir::{Operands, Relation};
use crate::lanes::{Affine, BlockFile, Slot, Wide, Writers, extremes};
use crate::passes::{Formula, Linear};

/// Those of an [`Affine`] value, modulo 2⁶⁴.
type Terms = [i64; 4];

/// Runs an instruction if its result is affine, in a block whose `last` thread is there.
#[inline(always)]
pub(super) fn run(
    wide: Wide,
    linear: Linear,
    operands: &Operands,
    file: &BlockFile<'_>,
    last: &[u32; 3],
    writers: Writers<'_>,
) -> Option<()> {
    (file.is_affine(operands.arguments[0]) && file.is_affine(operands.arguments[1]))
        .then_some(())?;
    // Each of the commonest is compiled on its own.
    macro_rules! specialized {
        ($($formula:ident $takes_wide:literal $gives_wide:literal),*) => {
            match (linear.formula, linear.is_wide) {
                $((Formula::$formula, [$takes_wide, $gives_wide]) => wide.run(#[inline(always)] move || {
                    let (formula, is_wide) = (Formula::$formula, [$takes_wide, $gives_wide]);
                    compute(Linear { formula, is_wide, ..linear }, operands, file, *last, writers)
                }),)*
                _ => wide.run(#[inline(always)] move || compute(linear, operands, file, *last, writers)),
            }
        };
    }
    specialized!(Copy false false, Copy false true, Sum false false, Sum true true, Product false true, ProductAndSum false false, Shift false false)
}

#[inline(always)]
fn compute(
    Linear { formula, is_wide: [takes_wide, gives_wide], is_signed }: Linear,
    Operands { results, arguments }: &Operands,
    file: &BlockFile<'_>,
    last: [u32; 3],
    writers: Writers<'_>,
) -> Option<()> {
    let result = results[0];
    if let Formula::Comparison(relation) = formula {
        let holds =
            compare(relation, [arguments[0], arguments[1]], (takes_wide, is_signed), file, last)?;
        file.write(result, Affine::uniform(holds.into()), writers);
        return Some(());
    }
    if !gives_wide {
        let value = evaluate(
            formula,
            32,
            #[inline(always)]
            |index| {
                let Affine(terms) = file.affine(arguments[index])?;
                Some(each(|term| terms[term].into()))
            },
        )?;
        file.write(result, Affine(each(|term| value[term] as u32)), writers);
        return Some(());
    }
    let value = evaluate(
        formula,
        64,
        #[inline(always)]
        |index: usize| match (formula, index) {
            (Formula::Shift, 1) => Some([file.uniform(arguments[1])?.into(), 0, 0, 0]),
            _ if takes_wide || index == 2 => pair(file, arguments[index], last),
            _ => file.affine(arguments[index])?.unwrapped(is_signed, last),
        },
    )?;
    let low = Affine(each(|term| value[term] as u32));
    let [_, x, y, z] = low.unwrapped(false, last)?;
    ((x ^ value[1]) | (y ^ value[2]) | (z ^ value[3]) == 0).then_some(())?;
    file.write(result, low, writers);
    file.write(result.plus(1), Affine::uniform((value[0] >> 32) as u32), writers);
    Some(())
}

/// The result, of so many `bits`, from each `argument`.
#[inline(always)]
fn evaluate(
    formula: Formula,
    bits: i64,
    argument: impl Fn(usize) -> Option<Terms>,
) -> Option<Terms> {
    let a = argument(0)?;
    if let Formula::Copy = formula {
        return Some(a);
    }
    let b = argument(1)?;
    let is_uniform = |terms: Terms| terms[1] | terms[2] | terms[3] == 0;
    let (terms, factor) = match formula {
        Formula::Sum => return Some(each(|term| a[term].wrapping_add(b[term]))),
        Formula::Difference => return Some(each(|term| a[term].wrapping_sub(b[term]))),
        Formula::Shift if is_uniform(b) && b[0] < bits => (a, 1 << b[0]),
        Formula::Product | Formula::ProductAndSum if is_uniform(b) => (a, b[0]),
        Formula::Product | Formula::ProductAndSum if is_uniform(a) => (b, a[0]),
        _ => return None,
    };
    let addend = if let Formula::ProductAndSum = formula { argument(2)? } else { [0; 4] };
    Some(each(|term| terms[term].wrapping_mul(factor).wrapping_add(addend[term])))
}

/// Whether `relation` holds, if it does in all threads or in none.
#[inline(always)]
fn compare(
    relation: Relation,
    [a, b]: [Slot; 2],
    (is_wide, is_signed): (bool, bool),
    file: &BlockFile<'_>,
    last: [u32; 3],
) -> Option<bool> {
    let (left, right) = (file.affine(a)?, file.affine(b)?);
    // The lower words of two wide values decide only if the upper ones are equal.
    (!is_wide || file.uniform(a.plus(1))? == file.uniform(b.plus(1))?).then_some(())?;
    let (left, right) = (
        left.unwrapped(is_signed && !is_wide, last)?,
        right.unwrapped(is_signed && !is_wide, last)?,
    );
    let [lowest, highest] = extremes(each(|term| left[term] - right[term]), last);
    let outcomes = (u8::from(lowest < 0) * Relation::LESS)
        | (u8::from(lowest <= 0 && 0 <= highest) * Relation::EQUAL)
        | (u8::from(0 < highest) * Relation::GREATER);
    (outcomes & relation.0 == 0 || outcomes & !relation.0 == 0)
        .then_some(outcomes & relation.0 != 0)
}

#[inline(always)]
fn pair(file: &BlockFile<'_>, slot: Slot, last: [u32; 3]) -> Option<Terms> {
    let (low, high) = (file.affine(slot)?, i64::from(file.uniform(slot.plus(1))?) << 32);
    let [base, x, y, z] =
        if low.is_uniform() { [low.0[0].into(), 0, 0, 0] } else { low.unwrapped(false, last)? };
    Some([high | base, x, y, z])
}

#[inline(always)]
fn each<T>(term: impl Fn(usize) -> T) -> [T; 4] {
    [term(0), term(1), term(2), term(3)]
}
