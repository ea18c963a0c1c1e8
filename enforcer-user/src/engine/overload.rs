//! Finds how much borrowing the broker can take, from how long it takes to answer.
//!
//! Two things are kept apart. While the broker is behind, borrowing gives way at once and further
//! with each look, which keeps its queue short through a collection or a flush. The level to which it
//! returns moves slowly: as with TCP's CUBIC, it rests just under what the broker last took, and
//! after a while grows ever faster, so that it soon finds a bottleneck to have gone.

use std::time::{Duration, Instant};

use crate::model::{Latency, Rate, Waits};

/// Waits are judged over this long, which is a usual period of CPU quotas.
const WINDOW: Duration = Duration::from_millis(100);
/// Two slow windows this close together are no chance.
const AGAIN: Duration = Duration::from_millis(700);
/// The part of what the broker took that the allowance rests at.
const PLATEAU: f64 = 0.94;
/// What it took is a mean over about this time, and the plateau follows that no more often.
const MEMORY: Duration = Duration::from_millis(800);
/// The least part of the plateau that is left while the broker catches up.
const DRAINING: f64 = 0.25;
/// In this time from its last setting the allowance grows e-fold, most of that at the end.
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
    /// The part of the plateau that is given up until the broker has caught up.
    yielded: f64,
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
        let kept = |span| (-interval.div_duration_f64(span)).exp();
        let shown = kept(SMOOTHING);
        self.shown = (self.shown.0 * shown + sum, self.shown.1 * shown + squares);
        self.borrowed += (borrowed.0 as f64 - self.borrowed) * (1.0 - kept(MEMORY));

        let excess = squares / sum.max(1.0) / target.as_micros() as f64;
        let (used, least) = (Rate(self.borrowed as u64), link.times(LEAST));
        self.plateau.take_if(|_| self.allowed.is_none());
        let was_slow = self.last_slow.is_some_and(|at| now - at < AGAIN);
        if excess > 1.0 {
            (self.yielded, self.last_slow) =
                (1.0 - (1.0 - self.yielded) / excess.sqrt(), Some(now));
        } else if sum > 0.0 || !was_slow {
            // A broker that answers nothing has not caught up.
            self.yielded = 0.0;
        }
        // A single pause says nothing of the load.
        if excess > 1.0 && was_slow {
            let taken = match self.plateau {
                Some((at, _)) => (now - at >= MEMORY).then_some(used),
                None => Some(used.max(borrowed)),
            };
            // What makes an idle broker slow must not leave the next burst no room.
            let taken = taken.filter(|rate| *rate > least);
            self.plateau = taken.map(|rate| (now, rate.times(PLATEAU).max(least))).or(self.plateau);
        }
        let allowance = |(at, plateau): (Instant, Rate)| {
            let growth = (now - at).div_duration_f64(PROBING).powi(4).exp();
            plateau.times(growth * (1.0 - self.yielded).max(DRAINING)).max(least)
        };
        self.allowed = self.plateau.map(allowance).filter(|rate| *rate < link);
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
        // It gives way for a window now and then, but each second has 80% of the bottleneck.
        let mean = |second: &[Rate]| second.iter().copied().sum::<Rate>().scaled(1, 10);
        assert!(rates[50..300].windows(10).all(|one| mean(one) > link.times(0.32)), "{rates:?}");
        assert_eq!(overload.allowed, None);
    }
}
