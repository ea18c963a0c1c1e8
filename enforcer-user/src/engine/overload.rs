//! Finds how much borrowing the broker can take, from how long it takes to answer.
//!
//! A broker that is behind shows what it can take. As with TCP's CUBIC, the allowance then rests just
//! under that, and after a while grows ever faster, so that it soon finds a bottleneck to have gone.

use std::time::{Duration, Instant};

use crate::model::{Latency, Rate, Waits};

/// Waits are judged over this long, which is a usual period of CPU quotas.
const WINDOW: Duration = Duration::from_millis(100);
/// Two slow windows this close together are no chance.
const AGAIN: Duration = Duration::from_millis(700);
/// The part of what the broker took that the allowance rests at, and the part of that while it catches up.
const PLATEAU: f64 = 0.88;
const DRAINING: f64 = 0.8;
/// A broker that is still behind after this time can take less than it seemed to.
const AFTERMATH: Duration = Duration::from_millis(700);
/// In this time from the last excess the allowance grows e-fold, most of that at the end.
const PROBING: Duration = Duration::from_millis(4200);
/// Borrowing keeps this part of the link. A broker that is slow with so little has another trouble.
const LEAST: f64 = 0.02;
const SMOOTHING: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct Overload {
    /// What all classes together may borrow in each direction. None while the broker keeps up.
    pub allowed: Option<Rate>,
    /// When the window began, and the sums then.
    window: Option<(Instant, Waits)>,
    /// When the plateau was last set, and to what.
    plateau: Option<(Instant, Rate)>,
    last_excess: Option<Instant>,
    /// When the last window that was over the target ended.
    last_slow: Option<Instant>,
    /// In microseconds, both smoothed.
    shown: (f64, f64),
    borrowed: f64,
}

impl Overload {
    /// `borrowed` is of late, in the busier direction.
    pub fn update(
        &mut self,
        now: Instant,
        waits: Waits,
        target: Duration,
        borrowed: Rate,
        link: Rate,
    ) {
        let (start, before) = *self.window.get_or_insert((now, waits));
        let interval = now - start;
        if interval < WINDOW {
            return;
        }
        self.window = Some((now, waits));
        let (sum, squares) = (
            waits.sum.wrapping_sub(before.sum) as f64,
            waits.squares.wrapping_sub(before.squares) as f64,
        );
        let kept = (-interval.div_duration_f64(SMOOTHING)).exp();
        self.shown = (self.shown.0 * kept + sum, self.shown.1 * kept + squares);
        self.borrowed += (borrowed.0 as f64 - self.borrowed) * (1.0 - kept);

        // A single pause, as for the collector, says nothing of the load.
        let is_slow = squares > sum * target.as_micros() as f64;
        let is_behind = is_slow && self.last_slow.replace(now).is_some_and(|at| now - at < AGAIN);
        let (used, least) = (Rate(self.borrowed as u64), link.times(LEAST));
        let current = self.plateau.filter(|_| self.allowed.is_some());
        // What makes an idle broker slow must not leave the next burst no room.
        if is_behind && (used > least || current.is_some()) {
            let is_same = self.last_excess.is_some_and(|at| now - at <= 2 * interval);
            let taken = match current {
                Some((at, _)) if now - at < AFTERMATH => None,
                Some((_, plateau)) if is_same => Some(plateau.min(used.times(1.0 / DRAINING))),
                _ => Some(used.min(self.allowed.unwrap_or(link))),
            };
            self.plateau = taken.map(|rate| (now, rate.times(PLATEAU))).or(current);
            self.allowed = self.plateau.map(|(_, plateau)| plateau.times(DRAINING).max(least));
            self.last_excess = Some(now);
        } else if let Some(((_, plateau), at)) = current.zip(self.last_excess).filter(|_| !is_slow)
        {
            let growth = (now - at).div_duration_f64(PROBING).powi(4).exp();
            self.allowed = Some(plateau.max(least).times(growth)).filter(|rate| *rate < link);
        }
    }

    pub fn status(&self, target: Duration) -> Latency {
        Latency {
            seconds: self.shown.1 / self.shown.0.max(1.0) / 1e6,
            target_seconds: target.as_secs_f64(),
            borrowing: self.allowed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn borrowing_stays_just_under_a_bottleneck_and_returns_when_it_has_gone() {
        let (mut overload, start, link) = (Overload::default(), Instant::now(), Rate(100_000_000));
        let (mut waits, mut rates) = (Waits::default(), Vec::new());
        for step in 0..350 {
            let (wanted, bottleneck) =
                (overload.allowed.unwrap_or(link), if step < 300 { link.times(0.4) } else { link });
            (0..10).for_each(|_| {
                waits.add(if wanted > bottleneck { 40_000_000 } else { 2_000_000 }, u32::MAX)
            });
            rates.push(wanted.min(bottleneck));
            overload.update(
                start + WINDOW * step,
                waits,
                Duration::from_millis(20),
                wanted.min(bottleneck),
                link,
            );
        }
        assert!(rates[50..300].iter().all(|rate| *rate > link.times(0.27)), "{rates:?}");
        assert_eq!(overload.allowed, None);
    }
}
