//! Running the launch on the simulator, once for each seed.

use twinhal::{Buffer, Error, ErrorKind, Platform, Result};
use twinhal_mock::{Coverage, Metrics, SimulatedDevice};

use super::answers::{Answers, Reference, WrongAnswer};
use super::operand::{Operands, Uploaded};
use super::{Inputs, Run, simulation, watch};
use crate::exit::{print_diagnostic, print_line};
use crate::file;
use crate::findings::Finding;
use crate::probes::list_writes;

/// One seed's launch, before it runs.
struct Schedule<'a> {
    seed: u64,
    device: SimulatedDevice,
    operands: Operands<'a>,
}

impl Run {
    /// The first seed's outputs, watches and metrics are the ones that are shown and kept.
    pub(super) fn run_on_simulator(&self) -> Result<Vec<Finding>> {
        file::handle_signals().map_err(|error| {
            Error::new(ErrorKind::Io, format!("cannot handle signals: {error}"))
        })?;
        let seed = self.first_seed();
        let device = self.open(seed)?;
        let (inputs, uploaded) = self.read(&device)?;
        let first = Schedule { seed, device, operands: Operands::new(uploaded, &inputs.storage) };
        let mut findings = self.simulate(&first, &inputs, &[])?;
        let mut coverage = self.take_coverage(&first.device)?;

        let mut firsts = Vec::new();
        if self.seeds > 1 && findings.is_empty() {
            firsts = Reference::of_outputs(&first.operands, &format!("as with seed {seed}"))?;
        }
        for seed in (1..self.seeds).map(|count| seed.wrapping_add(count)) {
            if !findings.is_empty() {
                break;
            }
            let other = Schedule::new(seed, self.open(seed)?, &inputs)?;
            findings = self.simulate(&other, &inputs, &firsts)?;
            coverage.merge(self.take_coverage(&other.device)?);
            if !findings.is_empty() {
                print_diagnostic("help", format_args!("`--seed {seed}` runs that schedule"));
            }
        }

        let metrics = if self.probes.needs_metrics() {
            first.device.take_metrics()?
        } else {
            Metrics::default()
        };
        let has_failed = !findings.is_empty();
        findings
            .extend(self.probes.report(coverage, &metrics, has_failed, |text| print_line(text))?);
        if findings.is_empty() { first.operands.save().map(|()| findings) } else { Ok(findings) }
    }

    fn first_seed(&self) -> u64 {
        self.simulation.seed.unwrap_or(0)
    }

    fn open(&self, seed: u64) -> Result<SimulatedDevice> {
        let mut builder = self.simulation.builder(&self.file, seed)?;
        if self.probes.trap_nan {
            builder = builder.trap_nan();
        }
        if self.probes.needs_coverage() {
            builder = builder.record_coverage();
        }
        if self.probes.needs_metrics() && seed == self.first_seed() {
            builder = builder.record_metrics();
        }
        builder.build().open(0)
    }

    fn take_coverage(&self, device: &SimulatedDevice) -> Result<Coverage> {
        if self.probes.needs_coverage() { device.take_coverage() } else { Ok(Coverage::default()) }
    }

    /// Gives the checks' findings, or if there are none, the wrong answers. `firsts` are the first seed's outputs.
    fn simulate(
        &self,
        schedule: &Schedule<'_>,
        inputs: &Inputs<'_>,
        firsts: &[Reference],
    ) -> Result<Vec<Finding>> {
        let (Schedule { seed, device, operands }, is_first) =
            (schedule, schedule.seed == self.first_seed());
        let watches = self.watches.iter().filter(|_| is_first).map(|it| it.start(device, operands));
        let watches = watches.collect::<Result<Vec<_>>>()?;
        let launched = self.launch(&inputs.program, operands, self.time);
        // A finding that lost the device is among them, so its error has nothing to add.
        let mut findings = simulation::report_findings(device, &self.file);
        if findings.is_empty() {
            launched?;
            operands.outputs().try_for_each(|(.., buffer)| device.check_download(buffer))?;
            findings = simulation::report_findings(device, &self.file);
        }
        for (element, (count, writes)) in self.watches.iter().zip(watches.iter().map(|it| it.get()))
        {
            let writes =
                Vec::from_iter(writes.into_iter().map(|(value, event)| (value, event.to_string())));
            print_line(list_writes(element, count, &writes))?;
        }
        if !findings.is_empty() {
            return Ok(findings);
        }

        let context = if is_first { String::new() } else { format!(" with seed {seed}") };
        let mut wrong =
            self.answers.compare(operands, &inputs.references, &context, |_, _| false)?;
        if wrong.is_empty() && self.simulation.checks().unwritten {
            wrong = Answers::find_garbage(device, operands, &inputs.references)?;
        }
        if is_first {
            // A wrong answer says the same of its worst element.
            if wrong.is_empty() {
                self.simulation.warn_of_unwritten_bytes(device, operands)?;
            }
            self.answers.show(operands, &inputs.references)?;
        }
        if wrong.is_empty() {
            let is_garbage = |buffer: &Buffer<u8>, bytes| {
                matches!(buffer.slice(bytes).and_then(|it| device.first_unwritten(it)), Ok(Some(_)))
            };
            wrong = self.answers.compare(operands, firsts, &context, is_garbage)?;
        }
        if wrong.is_empty() { Ok(findings) } else { self.blame(*seed, inputs, wrong) }
    }

    /// Runs the schedule again in silence, to see who writes the worst element of each wrong answer.
    fn blame(
        &self,
        seed: u64,
        inputs: &Inputs<'_>,
        wrong: Vec<WrongAnswer>,
    ) -> Result<Vec<Finding>> {
        let device = self.simulation.builder(&self.file, seed)?.keep_output().build().open(0)?;
        let Schedule { device, operands, .. } = Schedule::new(seed, device, inputs)?;
        let buffers = Vec::from_iter(operands.outputs().map(|(.., buffer)| buffer));
        let watches =
            wrong.iter().map(|it| watch::start(&device, buffers[it.output], &it.layout, it.worst));
        let watches = watches.collect::<Result<Vec<_>>>()?;
        self.launch(&inputs.program, &operands, false)?;
        let explain =
            |(WrongAnswer { mut message, .. }, (count, mut writes)): (_, (u64, Vec<_>))| {
                let Some((_, mut event)) = writes.pop() else {
                    return self.wrong_answer(message + "\n  no thread has written it", &[]);
                };
                simulation::locate(&mut event, &self.file);
                message += &format!("\n  {event}");
                if count > 1 {
                    message +=
                        &format!("\n  that is the last of {count} writes, which `--watch` lists");
                }
                self.wrong_answer(
                    message,
                    &[(event.location.file.unwrap_or_default(), event.location.line)],
                )
            };
        Ok(wrong.into_iter().zip(watches.iter().map(|it| it.get())).map(explain).collect())
    }
}

impl<'a> Schedule<'a> {
    fn new(seed: u64, device: SimulatedDevice, inputs: &'a Inputs<'a>) -> Result<Self> {
        let operands = Operands::new(Uploaded::new(&device, &inputs.storage)?, &inputs.storage);
        Ok(Self { seed, device, operands })
    }
}
