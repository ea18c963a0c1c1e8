//! One broker's part of a rate that is for the whole cluster.
//!
//! Those that want more share evenly what the others leave. A content broker also gets room to grow,
//! which is taken from nobody. What it uses of that is missing from the others' next parts, so the
//! sum is right on average.

use crate::model::Rate;

/// The least and the most that a content broker may grow by before it has to ask.
const GROWTH: (f64, f64) = (1.25, 4.0);

#[derive(Clone, Copy, Debug, Default)]
pub struct Claim {
    pub rate: Rate,
    pub wants_more: bool,
}

/// `others` are those of the cluster's `brokers` that have traffic.
pub fn part(total: Rate, own: Claim, others: impl Iterator<Item = Claim>, brokers: usize) -> Rate {
    let (mut used, mut wanted) = (own.rate, Vec::new());
    for Claim { rate, wants_more } in others {
        used = used + rate;
        wanted.push(if wants_more { Rate::UNLIMITED } else { rate });
    }
    wanted.sort_unstable();
    let (mut left, mut rivals) = (total, wanted.len() as u64 + 1);
    for modest in wanted {
        if modest < left.scaled(1, rivals) {
            (left, rivals) = (left - modest, rivals - 1);
        }
    }
    let offer = left.scaled(1, rivals);
    if own.wants_more {
        return offer;
    }
    let growth = (total.0 as f64 / used.0.max(1) as f64).clamp(GROWTH.0, GROWTH.1);
    offer.min(own.rate.times(growth).max(total.scaled(1, brokers as u64)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn steady_demands_soon_get_the_max_min_split(
            demands in prop::collection::vec(prop_oneof![Just(0), 0..2_000_000u64], 1..12),
        ) {
            let (total, brokers) = (Rate(3_000_000), demands.len());
            let mut claims = vec![Claim::default(); brokers];
            for _ in 0..4 {
                let next = |(own, demand): (usize, &u64)| {
                    let others = (0..brokers).filter(|other| *other != own).map(|one| claims[one]);
                    let part = part(total, claims[own], others, brokers);
                    Claim { rate: part.min(Rate(*demand)), wants_more: *demand > part.0 }
                };
                claims = demands.iter().enumerate().map(next).collect();
            }
            let sum: u64 = claims.iter().map(|claim| claim.rate.0).sum();
            prop_assert!(sum.abs_diff(total.0.min(demands.iter().sum())) < total.0 / 100, "{claims:?}");
            let most = claims.iter().map(|claim| claim.rate).max().unwrap().times(0.97);
            prop_assert!(claims.iter().all(|one| !one.wants_more || one.rate >= most), "{claims:?}");
        }
    }
}
