//! The TCP payload that arrives in a namespace over IPv4, as its kernel counts it.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;

use crate::clock::{Seconds, now, pass, then_end};
use crate::namespace::{Namespace, counter_here};

/// IP's and TCP's, with timestamps. An aggregate counts as one packet.
const HEADERS: f64 = 52.0;
const INTERVAL: Seconds = 0.005;

/// The bytes so far, and the span in which they were read.
pub struct Receipts(Vec<(Range<Seconds>, f64)>);

impl Receipts {
    pub fn during<T>(host: &Namespace, work: impl FnOnce() -> Result<T>) -> Result<(T, Self)> {
        let is_over = AtomicBool::new(false);
        let record = || {
            let mut totals = Vec::new();
            while !is_over.load(Relaxed) {
                let start = now();
                let (bytes, packets) =
                    (counter_here("IpExt", "InOctets")?, counter_here("Ip", "InReceives")?);
                totals.push((start..now(), bytes as f64 - HEADERS * packets as f64));
                pass(INTERVAL);
            }
            Ok(Self(totals))
        };
        std::thread::scope(|scope| {
            let (receipts, result) = (scope.spawn(|| host.enter(record)), then_end(&is_over, work));
            Ok((result?, receipts.join().expect("it does not panic")?))
        })
    }

    /// Bytes a second, between the readings just inside and just after `span`.
    pub fn rate(&self, span: &Range<Seconds>) -> f64 {
        let after =
            |time| &self.0[self.0.partition_point(|(at, _)| at.start < time).min(self.0.len() - 1)];
        let ((start, before), (end, total)) = (after(span.start), after(span.end));
        (total - before) / (end.end - start.start)
    }

    /// The fastest of all seconds that start at a reading, and end before `end`.
    pub fn worst_second(&self, end: Seconds) -> f64 {
        let starts = self.0.iter().map(|(at, _)| at.start).filter(|start| start + 1.0 < end);
        starts.map(|start| self.rate(&(start..start + 1.0))).fold(0.0, f64::max)
    }
}
