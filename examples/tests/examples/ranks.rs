use twinhal::collective::Communicator;
use twinhal::dnn::Planner;
use twinhal_conformance::{Case, Outcome, Subject, cases, require};

#[path = "../../ranks/network.rs"]
mod network;

use network::{HIDDEN, INPUTS, OUTPUTS};

pub(super) const CASES: &[Case] =
    cases![four_ranks_train_to_the_loss_of_one, the_tensor_parallel_layer_gives_the_whole_product];

fn four_ranks_train_to_the_loss_of_one(subject: &Subject) -> Outcome {
    subject.on_ranks(|rank| {
        require("cudnn", Planner::new(rank))?;
        let losses = network::train(&rank.world, 30)?;
        assert!(losses[29] < losses[0] / 3.0, "{losses:?}");
        if rank.index == 0 {
            let alone = network::train(&Communicator::all(&[rank])?[0], 30)?;
            let is_alike = losses.iter().zip(&alone).all(|(a, b)| (a - b).abs() < 1e-3 * b);
            assert!(is_alike, "{losses:?} against {alone:?}");
        }
        Ok(())
    })
}

fn the_tensor_parallel_layer_gives_the_whole_product(subject: &Subject) -> Outcome {
    subject.on_ranks(|rank| {
        require("cudnn", Planner::new(rank))?;
        let ([first, second], (inputs, _)) = (network::weights(0), network::batch(0));
        for (at, found) in network::infer(&rank.world)?.into_iter().enumerate() {
            let row = &inputs[at / OUTPUTS * INPUTS..][..INPUTS];
            let term = |unit: usize| {
                let sum = (0..INPUTS).map(|i| f64::from(row[i] * first[i * HIDDEN + unit]));
                sum.sum::<f64>().max(0.0) * f64::from(second[unit * OUTPUTS + at % OUTPUTS])
            };
            let expected: f64 = (0..HIDDEN).map(term).sum();
            assert!((f64::from(found) - expected).abs() < 1e-4, "{found} is not {expected}");
        }
        Ok(())
    })
}
