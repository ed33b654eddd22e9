use twinhal::Device;
use twinhal_conformance::{Case, Outcome, cases};
use twinhal_mock::testing::sweep;

#[expect(dead_code, reason = "its command line is not used here")]
#[path = "../../solver/main.rs"]
mod example;

pub(super) const CASES: &[Case] = cases![
    the_solver_recovers_a_known_solution,
    the_solver_equals_a_loop_on_the_host_bit_for_bit,
    the_solver_survives_a_failure_of_any_call,
];

const SIDE: usize = 19;

/// `start` plus the neighbours of point `i`, added in the kernel's order.
fn neighbours(x: &[f32], i: usize, start: f32) -> f32 {
    let (row, column) = (i / SIDE, i % SIDE);
    let places = [
        (row > 0, -(SIDE as isize)),
        (row + 1 < SIDE, SIDE as isize),
        (column > 0, -1),
        (column + 1 < SIDE, 1),
    ];
    let inside = places.into_iter().filter(|&(is_inside, _)| is_inside);
    inside.fold(start, |sum, (_, step)| sum + x[i.wrapping_add_signed(step)])
}

fn the_solver_recovers_a_known_solution(device: &impl Device) -> Outcome {
    let known: Vec<_> = (0..SIDE * SIDE).map(|i| (i % 7) as f32 / 8.0).collect();
    let b: Vec<_> = (0..known.len()).map(|i| 5.0 * known[i] - neighbours(&known, i, 0.0)).collect();
    let solution = example::solve(device, SIDE as u32, &b)?;
    assert!(solution.x.iter().zip(&known).all(|(x, known)| (x - known).abs() < 1e-5));
    Ok(())
}

fn the_solver_equals_a_loop_on_the_host_bit_for_bit(device: &impl Device) -> Outcome {
    let (mut x, mut rounds) = (vec![0.0; SIDE * SIDE], 0);
    let mut moves = true;
    while moves {
        let next: Vec<_> = (0..x.len()).map(|i| neighbours(&x, i, 1.0) / 5.0).collect();
        moves = next.iter().zip(&x).any(|(next, x)| (next - x).abs() > 1e-6);
        (x, rounds) = (next, rounds + 1);
    }
    let solution = example::solve(device, SIDE as u32, &[1.0; SIDE * SIDE])?;
    assert_eq!((solution.rounds, solution.x), (rounds, x));
    Ok(())
}

fn the_solver_survives_a_failure_of_any_call(device: &impl Device) -> Outcome {
    assert!(sweep(device, |device| example::solve(device, 2, &[1.0; 4]))? > 10);
    Ok(())
}
