//! The examples with their real models, against PyTorch 2 and transformers. The models are a
//! download of 400 MB, so the cases run only if `TWINHAL_REQUIRE` has `models`.

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use twinhal::Device;
use twinhal::dnn::Planner;
use twinhal_conformance::{Backend, Case, Outcome, Suite, cases, is_required, require, skip};
use twinhal_cuda::Cuda;
use twinhal_mock::Simulator;
use twinhal_models::fetch;

#[expect(dead_code, reason = "its command line is not used here")]
#[path = "../../classify/main.rs"]
mod classify;
#[expect(dead_code, reason = "its command line is not used here")]
#[path = "../../generate/main.rs"]
mod generate;

const CASES: &[Case] =
    cases![resnet_gives_the_logits_of_pytorch, gpt2_continues_as_transformers_does];

fn main() -> ExitCode {
    let suite = Suite::of(CASES).time_limit(Duration::from_secs(600));
    suite.on(Backend::new(Simulator::new())).on(Backend::new(Cuda::new())).main()
}

fn file(model: &str, name: &str) -> Outcome<std::path::PathBuf> {
    if !is_required("models") {
        return skip("it downloads a model, which TWINHAL_REQUIRE=models allows");
    }
    Ok(fetch(model, name).unwrap_or_else(|error| panic!("{error:#}")))
}

fn resnet_gives_the_logits_of_pytorch(device: &impl Device) -> Outcome {
    const EVERY_HUNDREDTH: [f32; 10] =
        [-8.1515, -8.9652, -8.9071, -8.4787, -8.7024, -10.1643, -5.3847, -6.921, -10.347, -6.5881];
    require("cudnn", Planner::new(device))?;
    let weights = file("timm/resnet18.a1_in1k", "model.safetensors")?;
    let pixels =
        Vec::from_iter((0..3 * 224 * 224).map(|n: usize| (n * 7919 % 255) as f32 / 64.0 - 2.0));
    let logits = classify::classify(device, &weights, &pixels)?;
    assert_eq!(logits.len(), 1000);
    for (found, expected) in logits.iter().step_by(100).zip(EVERY_HUNDREDTH) {
        assert!((found - expected).abs() < 1e-3, "{found}, not {expected}");
    }
    Ok(())
}

fn gpt2_continues_as_transformers_does(device: &impl Device) -> Outcome {
    const PROMPT: &str = "Café  naïve: it's 3.14 — 日本語\n\nSo we";
    require("cudnn", Planner::new(device))?;
    for name in ["config.json", "vocab.json", "merges.txt", "model.safetensors"] {
        file("distilbert/distilgpt2", name)?;
    }
    let options = generate::Options::parse_from(["generate", "--prompt", PROMPT, "--tokens", "12"]);
    let mut text = Vec::new();
    generate::generate(device, &options, &mut text).unwrap();
    assert_eq!(
        String::from_utf8(text)?,
        format!("{PROMPT} can see that the first thing we need to do is to\n")
    );
    Ok(())
}
