//! When the daemon takes up its part of the cluster's rates, and when it tells its demand.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::duties::{Duties, Last, gist};
use crate::engine::cluster;
use crate::kafka::bulletins;
use crate::model::Bulletin;

/// A split is followed by a rest of so many times its length, within these bounds.
const REST: (u32, Duration, Duration) = (50, Duration::from_millis(40), Duration::from_secs(1));
/// A fault that is over sooner, as at the start, is not worth a line in the log.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Splitting {
    split: (Last, Duration),
    bulletin: (Last, Duration),
    log: Last,
    /// Those that have been logged, without their figures.
    faults: HashSet<String>,
}

impl Splitting {
    /// Gives a bulletin if one is due.
    pub fn round(&mut self, duties: &mut Duties) -> Option<Bulletin> {
        duties.engine.policy().usage_topic()?;
        let now = Instant::now();
        if self.split.0.was_over(self.split.1) {
            let changes = duties.engine.resplit(now);
            duties.apply(changes);
            self.split.1 = (now.elapsed() * REST.0).clamp(REST.1, REST.2);
        }
        self.log.0.get_or_insert(now);
        if self.log.was_over(LOG_INTERVAL) {
            let faults = duties.engine.cluster_faults(now);
            let new = faults.iter().filter(|fault| !self.faults.contains(&gist(fault)));
            new.for_each(|fault| warn!("{fault}"));
            if faults.is_empty() && !self.faults.is_empty() {
                info!("the cluster's rates follow its traffic again");
            }
            self.faults = faults.iter().map(|fault| gist(fault)).collect();
        }
        let bulletin =
            self.bulletin.0.was_over(self.bulletin.1).then(|| duties.engine.bulletin())??;
        self.bulletin.1 = cluster::interval(bulletins::size(&bulletin), duties.engine.brokers());
        Some(Bulletin { interval: self.bulletin.1, ..bulletin })
    }
}
