//! A trace as a timeline.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Entry, Trace};

impl Trace {
    /// The trace in the Trace Event format, which Perfetto opens. Each stream is a track, and each
    /// call a slice for the time that it took the host.
    pub fn to_perfetto(&self) -> String {
        let streams: BTreeSet<_> = self.0.iter().map(|entry| entry.stream).collect();
        let tracks = streams.into_iter().map(|stream| {
            let name = stream.map_or_else(|| "device".to_owned(), |number| format!("stream {number}"));
            json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": track(stream), "args": { "name": name } })
        });
        let events: Vec<_> = tracks.chain(self.0.iter().map(slice)).collect();
        json!({ "traceEvents": events, "metadata": { "twinhal_trace_version": 1 } }).to_string()
    }
}

fn track(stream: Option<usize>) -> usize {
    stream.map_or(1, |number| number + 2)
}

fn slice(entry: &Entry) -> Value {
    let operation = format!("{:?}", entry.operation);
    json!({
        "ph": "X",
        "name": entry.kernel.as_ref().unwrap_or(&operation),
        "cat": operation,
        "pid": 1,
        "tid": track(entry.stream),
        "ts": entry.start.as_secs_f64() * 1e6,
        "dur": entry.duration.as_secs_f64() * 1e6,
        "args": { "bytes": entry.bytes, "waits": entry.waits, "failed": entry.failed },
    })
}
