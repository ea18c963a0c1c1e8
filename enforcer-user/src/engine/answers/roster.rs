//! Chooses the copies that have metrics of their own. Their names come from clients, so both their
//! number and their turnover are bounded.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use crate::model::{ClassStatus, PerDirection, Rate};

const PLACES: usize = 100;
/// A name keeps its place at least this long.
const TENURE: Duration = Duration::from_secs(600);

/// By path, with when each got its place.
#[derive(Default)]
pub struct Roster(HashMap<String, Instant>);

impl Roster {
    /// Leaves out the copies that have no place. Those that are held back get one first, and then the busiest.
    pub fn thin(&mut self, now: Instant, classes: &mut Vec<ClassStatus>) {
        let rank = |class: &ClassStatus| {
            let PerDirection { produce, fetch } = &class.directions;
            (produce.held_back.or(fetch.held_back).is_some(), produce.rate + fetch.rate)
        };
        let mut worthy: Vec<_> =
            classes.iter().filter(|one| one.is_copy && rank(one) > (false, Rate::ZERO)).collect();
        worthy.sort_by_key(|class| Reverse(rank(class)));
        worthy.truncate(PLACES);
        let paths: HashSet<_> = worthy.iter().map(|class| &class.path).collect();
        let newcomers = paths.iter().filter(|path| !self.0.contains_key(**path)).count();
        let lacking = (self.0.len() + newcomers).saturating_sub(PLACES);
        self.0
            .extract_if(|path, since| now - *since >= TENURE && !paths.contains(path))
            .take(lacking)
            .count();
        for class in worthy {
            if self.0.len() < PLACES {
                self.0.entry(class.path.clone()).or_insert(now);
            }
        }
        // A client may call itself `(others)`.
        let mut unseen: HashSet<_> = self.0.keys().collect();
        classes.retain(|class| !class.is_copy || unseen.remove(&class.path));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Scope, Traffic};

    #[test]
    fn rotating_names_make_few_series_and_a_flood_gets_its_place() {
        let copy = |path: String, rate| ClassStatus {
            path,
            parent: None,
            is_copy: true,
            weight: 1,
            scope: Scope::Broker,
            connections: 1,
            frequencies: Default::default(),
            directions: PerDirection::from_fn(|_| Traffic {
                rate: Rate(rate),
                ..Traffic::default()
            }),
        };
        let (mut roster, start, mut ever) = (Roster::default(), Instant::now(), HashSet::new());
        for minute in 0..60 {
            let mut classes: Vec<_> = (0..500).map(|n| copy(format!("{minute}-{n}"), 10)).collect();
            classes.extend(
                [1000, 1000].map(|rate| copy("flood".into(), if minute < 5 { 0 } else { rate })),
            );
            roster.thin(start + Duration::from_secs(60 * minute), &mut classes);
            let floods = classes.iter().filter(|class| class.path == "flood").count();
            assert!(classes.len() <= PLACES && floods == usize::from(minute >= 10));
            ever.extend(classes.into_iter().map(|class| class.path));
        }
        assert!(ever.len() <= 6 * PLACES);
    }
}
