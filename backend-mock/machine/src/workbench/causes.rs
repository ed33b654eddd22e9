//! Tells the findings of a launch that are mistakes from those that are only their effects.

use twinhal_ptx::{Event, Finding, FindingKind, Space};

/// Those of a launch's `findings` that follow from no other, in order.
pub fn root_causes<'a>(findings: &[&'a Finding]) -> Vec<&'a Finding> {
    let mut causes = Vec::<&Finding>::new();
    for &finding in findings {
        if !causes.iter().any(|cause| follows(finding, cause)) {
            causes.retain(|earlier| !follows(earlier, finding));
            causes.push(finding);
        }
    }
    causes
}

fn follows(effect: &Finding, cause: &Finding) -> bool {
    use FindingKind::{BarrierDivergence, Deadlock, DivisionByZero, IllegalAddress, OutOfBounds};
    use FindingKind::{Misaligned, Race, StaleRead, UnwrittenUse, UseAfterFree, WarpMask};
    let shares_line = |event: &Event| {
        let line = (&event.location.file, event.location.line);
        cause.events().any(|other| (&other.location.file, other.location.line) == line)
    };
    let is_at_cause = |event: &Event| event.location == cause.event.location;
    let is_same_buffer = buffer(effect) == buffer(cause);
    effect.kernel == cause.kernel
        && match (cause.kind, effect.kind) {
            // A stray access hits whatever is there, and finds what nothing has written.
            (OutOfBounds | UseAfterFree, IllegalAddress | Race | StaleRead) => {
                effect.events().any(is_at_cause)
            }
            (OutOfBounds | UseAfterFree, UnwrittenUse) => effect.related.iter().any(is_at_cause),
            // An undefined address goes astray.
            (UnwrittenUse | DivisionByZero, OutOfBounds | IllegalAddress | Misaligned | Race) => {
                is_at_cause(&effect.event)
            }
            // Of a race that is seen from both sides, it is the read that gets the wrong value.
            (Race, Race) => {
                let [a, b] = [effect, cause].map(|it| it.event.action == "read");
                is_same_buffer && effect.events().all(shares_line) && (b || !a)
            }
            // A read that has overtaken its write.
            (Race, UnwrittenUse | StaleRead) => is_same_buffer && effect.events().any(shares_line),
            // A barrier that some threads miss orders nothing, and holds up the others.
            (BarrierDivergence, Race) => matches!(buffer(effect), Some((Space::Shared, _))),
            (BarrierDivergence | WarpMask, Deadlock | UnwrittenUse) => {
                effect.events().any(shares_line)
            }
            // One value that is used in several places.
            (UnwrittenUse, UnwrittenUse) | (DivisionByZero, DivisionByZero) => {
                let [a, b] =
                    [effect, cause].map(|it| &it.related.as_ref().unwrap_or(&it.event).location);
                is_same_buffer && a == b
            }
            _ => false,
        }
}

/// Where the one that it is about starts.
fn buffer(finding: &Finding) -> Option<(Space, u64)> {
    let place = finding.place.as_ref()?;
    Some((place.space, place.address.wrapping_sub(place.offset as u64)))
}
