//! Rates and latencies from what clients recorded.

use std::collections::HashMap;
use std::ops::Range;

use crate::clock::Seconds;
use crate::spread;

/// Bytes that a producer had acknowledged, or that a consumer received.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub at: Seconds,
    pub client: u32,
    pub bytes: u64,
    /// Since the record was due to be sent.
    pub latency: Seconds,
}

/// In order of time.
#[derive(Clone, Debug, Default)]
pub struct Samples(pub Vec<Sample>);

/// Records that reach a client closer together than this came in one response.
const SAME_RESPONSE: Seconds = 0.005;

impl Samples {
    fn within(&self, span: &Range<Seconds>) -> &[Sample] {
        let index = |time| self.0.partition_point(|sample| sample.at < time);
        &self.0[index(span.start)..index(span.end)]
    }

    /// Bytes a second, counting each record when it arrived.
    pub fn arrivals(&self, span: &Range<Seconds>) -> f64 {
        self.within(span).iter().map(|sample| sample.bytes).sum::<u64>() as f64
            / (span.end - span.start)
    }

    /// Bytes a second, spreading each response over the time since that client's previous one.
    ///
    /// Eight clients that each get 1 MB at a time would otherwise put 8 MB of chance into a mean.
    /// The samples must go on past the end of `span`.
    pub fn mean(&self, span: &Range<Seconds>) -> f64 {
        let mut in_transit: HashMap<u32, Range<Seconds>> = HashMap::new();
        let mut bytes = 0.0;
        for sample in &self.0 {
            let transit =
                in_transit.entry(sample.client).or_insert(sample.at - SAME_RESPONSE..sample.at);
            if sample.at - transit.end > SAME_RESPONSE {
                *transit = transit.end..sample.at;
            }
            let inside = (transit.end.min(span.end) - transit.start.max(span.start)).max(0.0);
            bytes += sample.bytes as f64 * inside / (transit.end - transit.start);
        }
        bytes / (span.end - span.start)
    }

    /// The furthest that arrivals in `span` fall behind a steady `rate` from its start.
    pub fn lag(&self, span: &Range<Seconds>, rate: f64) -> Seconds {
        let (mut due, mut worst) = (span.start, 0.0);
        for sample in self.within(span) {
            worst = f64::max(worst, sample.at - due);
            due += sample.bytes as f64 / rate;
        }
        worst.max(span.end - due)
    }

    /// Infinite if nothing arrived.
    pub fn latency(&self, span: &Range<Seconds>, quantile: f64) -> Seconds {
        let mut latencies = Vec::from_iter(self.within(span).iter().map(|sample| sample.latency));
        spread::quantile(&mut latencies, quantile)
    }
}
