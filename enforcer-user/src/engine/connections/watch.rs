//! Adds up each tenant's traffic second by second, for as long as a `suggest` asks for it.

use std::cell::LazyCell;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::application;
use crate::model::*;

const SECOND: Duration = Duration::from_secs(1);
/// A connection that goes on sending is reported within this time. What comes later is of one burst.
const DELAY: Duration = Duration::from_millis(1500);
/// A watch ends when it has not been asked for this long.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_WATCHES: usize = 4;
/// In one second. Past half of that, only those that send enough to get a class are added.
const MAX_TENANTS: (usize, Bytes) = (10_000, Bytes(50_000));

struct Watch {
    grouping: Grouping,
    /// Of the first of `seconds`.
    start: Instant,
    seconds: VecDeque<HashMap<Tenant, PerDirection<Rate>>>,
}

#[derive(Default)]
pub struct Watches(HashMap<WatchId, Watch>);

impl Watches {
    /// Takes the seconds that are complete.
    pub fn collect(
        &mut self,
        now: Instant,
        id: WatchId,
        grouping: Grouping,
    ) -> Result<Vec<Sample>> {
        self.expire(now);
        ensure!(
            self.0.len() < MAX_WATCHES || self.0.contains_key(&id),
            "{MAX_WATCHES} others are watching already: wait for one to end"
        );
        let watch =
            self.0.entry(id).or_insert(Watch { grouping, start: now, seconds: VecDeque::new() });
        let mut complete = Vec::new();
        while watch.start + SECOND + DELAY <= now {
            complete.push(watch.seconds.pop_front().into_iter().flatten().collect());
            watch.start += SECOND;
        }
        Ok(complete)
    }

    pub fn expire(&mut self, now: Instant) {
        self.0.retain(|_, watch| now - watch.start < DELAY + PATIENCE);
    }

    /// Spreads what a connection has `moved` evenly over the time since its last report, unless it paused.
    pub fn count(
        &mut self,
        span: Range<Instant>,
        moved: PerDirection<Bytes>,
        facts: impl FnOnce() -> Facts,
    ) {
        let facts = LazyCell::new(facts);
        let length = Some(span.end - span.start)
            .filter(|gap| *gap <= DELAY)
            .unwrap_or_default()
            .max(Duration::from_micros(1));
        for watch in self.0.values_mut().filter(|_| moved != PerDirection::default()) {
            let Some(tenant) = application::tenant(watch.grouping, &facts) else { continue };
            let (end, length) = ((span.end - watch.start).as_secs_f64(), length.as_secs_f64());
            watch.seconds.resize_with(watch.seconds.len().max(end as usize + 1), HashMap::new);
            let room =
                MAX_TENANTS.0 / if moved.produce.max(moved.fetch) < MAX_TENANTS.1 { 2 } else { 1 };
            for (second, tenants) in watch.seconds.iter_mut().enumerate() {
                let part =
                    (end.min(second as f64 + 1.0) - (end - length).max(second as f64)) / length;
                if part > 0.0 && (tenants.len() < room || tenants.contains_key(&tenant)) {
                    let sum = tenants.entry(tenant.clone()).or_default();
                    *sum = PerDirection::from_fn(|one| sum[one] + Rate(moved[one].0).times(part));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_sender_is_steady_however_its_reports_fall() {
        let (mut watches, start, mut seconds) = (Watches::default(), Instant::now(), Vec::new());
        let facts = || Facts { user: Some("etl".into()), ..Facts::default() };
        let step = Duration::from_millis(1300);
        for at in (0..20).map(|nth| start + step * nth) {
            seconds.extend(watches.collect(at, WatchId(1), Grouping::User).unwrap());
            watches.count(
                at..at + step,
                PerDirection { produce: Bytes(1_300_000), fetch: Bytes(0) },
                facts,
            );
        }
        assert_eq!(seconds.len(), 23);
        assert!(
            seconds.iter().all(|second| second[0].1.produce.0.abs_diff(1_000_000) < 5),
            "{seconds:?}"
        );
        let burst = PerDirection { produce: Bytes(0), fetch: Bytes(9_000_000) };
        watches.count(start + step * 19..start + step * 22, burst, facts);
        let later = watches.collect(start + step * 25, WatchId(1), Grouping::User).unwrap();
        assert!(later.concat().iter().any(|(_, rate)| rate.fetch > Rate(8_990_000)));
        watches.expire(start + step * 40);
        assert!(watches.0.is_empty());
    }
}
