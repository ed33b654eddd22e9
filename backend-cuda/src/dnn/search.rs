//! Choosing what runs a region: one of cuDNN's engines, or a kernel of ours.

use std::sync::Arc;
use std::thread;

use twinhal::backend::Handle;
use twinhal::backend::dnn::{Engine, Primitive, Region};
use twinhal::dnn::DataType::F32;
use twinhal::dnn::Options;
use twinhal::{Error, ErrorKind, Result};

use super::cudnn::{Candidate, CudnnPlan, spellings};
use super::own::{OwnKernel, is_thin};
use super::trial::Trial;
use super::{Dnn, Runner};

/// Autotuning times every precompiled candidate, and this many that have to be compiled.
const MOST_COMPILED: usize = 10;

/// The recipe for a kernel of ours. Any other is a spelling's number, a name and a plan.
const OWN: &str = "own";

pub(super) struct Search<'a> {
    pub(super) dnn: &'a Dnn,
    pub(super) region: &'a Region,
    pub(super) options: &'a Options,
}

/// A plan of cuDNN's, with the number of its spelling and its name.
type Built = (usize, String, Runner);

impl Search<'_> {
    pub(super) fn engine(&self, recipe: Option<&str>) -> Result<Engine> {
        let Some(primitive) = self.region.head.as_ref().map(|head| &head.primitive) else {
            return self.own();
        };
        match primitive {
            Primitive::Convolution { groups, .. }
                if self.is_depthwise(*groups) && self.has_tail() =>
            {
                return Err(unsupported("its fused depthwise engines are slower than two passes"));
            }
            Primitive::Matmul if is_thin(&self.region.output) => return self.own(),
            // Every engine for a product of `f32` uses TF32, though cuBLAS's has no note of it.
            Primitive::Matmul if self.region.inputs[0].data_type() == F32 && !self.options.tf32 => {
                return self.own();
            }
            Primitive::Convolution { .. } | Primitive::Matmul | Primitive::Attention { .. } => {}
            _ => return self.own(),
        }
        let restored = recipe.map(|recipe| self.restore(recipe));
        match restored.filter(Result::is_ok).unwrap_or_else(|| self.find()) {
            Err(error) if error.kind() == ErrorKind::Unsupported && !self.has_tail() => {
                tracing::debug!(region = %self.region, %error, "using a kernel of our own");
                Ok(with_recipe(self.own()?, Some(OWN.into())))
            }
            found => found,
        }
    }

    fn has_tail(&self) -> bool {
        !self.region.tail.is_empty()
    }

    fn is_depthwise(&self, groups: usize) -> bool {
        groups > 1 && self.region.inputs[0].shape()[1] == groups
    }

    fn own(&self) -> Result<Engine> {
        let kernel = OwnKernel::new(self.dnn.kernels, self.region)?;
        let name = kernel.name().to_owned();
        Ok(Engine::new(Handle::new(Arc::new(Runner::Own(Box::new(kernel)))), name))
    }

    fn restore(&self, recipe: &str) -> Result<Engine> {
        if recipe == OWN {
            return Ok(with_recipe(self.own()?, Some(OWN.into())));
        }
        let foreign = || unsupported("the recipe is not one of this backend's");
        let [number, name, plan] = recipe.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            return Err(foreign());
        };
        let mut all = spellings(self.dnn.cudnn, self.region).into_iter();
        let spelling =
            number.parse().ok().and_then(|number| all.nth(number)).ok_or_else(foreign)??;
        let runner = Runner::Cudnn(spelling.restore(self.dnn.cudnn, plan)?);
        Trial::new(&self.dnn.pool, self.region)?.warm(&runner)?;
        Ok(with_recipe(wrap(name, runner), Some(recipe.into())))
    }

    /// Fails with `Unsupported`, and the last reason, if no candidate works.
    fn find(&self) -> Result<Engine> {
        let mut reasons =
            Reasons(unsupported("its heuristics suggest none that the options allow"));
        let mut candidates = Vec::new();
        for (number, spelling) in spellings(self.dnn.cudnn, self.region).into_iter().enumerate() {
            let offered =
                spelling.and_then(|s| s.candidates(self.dnn.cudnn, self.region, self.options));
            candidates.extend(reasons.note(offered)?.into_iter().flatten().map(|c| (number, c)));
        }
        if candidates.is_empty() {
            return Err(reasons.0);
        }
        let mut trial = Trial::new(&self.dnn.pool, self.region)?;
        let found = match self.options.autotune {
            true => self.fastest(&candidates, &mut trial, &mut reasons)?,
            false => self.first(&candidates, &mut trial, &mut reasons)?,
        };
        let (number, name, runner) = found.ok_or(reasons.0)?;
        let recipe = runner.serialize().map(|plan| format!("{number} {name} {plan}"));
        Ok(with_recipe(wrap(&name, runner), recipe))
    }

    fn first(
        &self,
        candidates: &[(usize, Candidate)],
        trial: &mut Trial,
        reasons: &mut Reasons,
    ) -> Result<Option<Built>> {
        for candidate in candidates {
            let working =
                self.build(candidate).and_then(|built| trial.warm(&built.2).map(|()| built));
            if let Some(built) = reasons.note(working)? {
                return Ok(Some(built));
            }
        }
        Ok(None)
    }

    fn fastest(
        &self,
        candidates: &[(usize, Candidate)],
        trial: &mut Trial,
        reasons: &mut Reasons,
    ) -> Result<Option<Built>> {
        let (compiled, ready): (Vec<_>, Vec<_>) =
            candidates.iter().partition(|(_, c)| c.is_compiled);
        let built: Vec<_> = thread::scope(|scope| {
            let start = |&candidate| {
                thread::Builder::new().spawn_scoped(scope, move || self.build(candidate))
            };
            let builders: Vec<_> = compiled.iter().take(MOST_COMPILED).flat_map(start).collect();
            let ready: Vec<_> = ready.into_iter().map(|candidate| self.build(candidate)).collect();
            ready
                .into_iter()
                .chain(builders.into_iter().flat_map(|builder| builder.join()))
                .collect()
        });
        let mut timed = Vec::new();
        for built in built {
            timed.extend(reasons.note(built.and_then(|built| Ok((trial.time(&built.2)?, built))))?);
        }
        Ok(timed.into_iter().min_by_key(|(time, _)| *time).map(|(_, built)| built))
    }

    fn build(&self, (number, candidate): &(usize, Candidate)) -> Result<Built> {
        let plan @ CudnnPlan { workspace_bytes, .. } = candidate.build()?;
        if self.options.workspace_limit.is_some_and(|limit| workspace_bytes > limit) {
            return Err(unsupported(format!("{} needs {workspace_bytes} bytes", candidate.name)));
        }
        Ok((*number, candidate.name.clone(), Runner::Cudnn(plan)))
    }
}

/// Why the latest candidate is out.
struct Reasons(Error);

impl Reasons {
    /// cuDNN declines a graph with all sorts of statuses, so only a lost device ends a search.
    fn note<T>(&mut self, attempt: Result<T>) -> Result<Option<T>> {
        match attempt {
            Err(error) if !error.is_fatal() => {
                self.0 = unsupported(error.to_string());
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}

fn wrap(name: &str, runner: Runner) -> Engine {
    let workspace_bytes = runner.workspace_bytes();
    let mut engine = Engine::new(Handle::new(Arc::new(runner)), name);
    engine.workspace_bytes = workspace_bytes;
    engine
}

fn with_recipe(mut engine: Engine, recipe: Option<String>) -> Engine {
    engine.recipe = recipe;
    engine
}

fn unsupported(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, reason)
}
