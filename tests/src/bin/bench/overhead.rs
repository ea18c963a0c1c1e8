//! What a shaper that holds nothing back costs a real broker.
//!
//! Single runs differ by more than that, so the shapers take many short turns under one running load.

use anyhow::Result;
use enforcer_lab::MB;
use enforcer_lab::broker::{Broker, Setup};
use enforcer_lab::clock::{Seconds, pass};
use enforcer_lab::java::{Job, Jvm, Kind, Work, short_retention};
use enforcer_lab::lab::Lab;
use enforcer_lab::samples::Samples;
use enforcer_lab::shaper::Shaper;
use enforcer_lab::spread::{quantile, with_confidence};

use crate::verdict;

const SHAPERS: [Shaper; 3] = [Shaper::Bare, Shaper::PlainHtb, Shaper::Enforcer];
const ROUNDS: usize = 60;
/// A turn's first moment is left out. The enforcer meets the connections mid-stream then.
const TURN: (Seconds, Seconds) = (0.3, 0.7);
const WARM_UP: Seconds = 30.0;

/// What `job` has had in each turn, as [`SHAPERS`]. Their order changes from round to round.
fn rounds(lab: &Lab, job: &mut Job, others: &mut [Job]) -> Result<Vec<[Samples; 3]>> {
    let (mut all, mut rng) = (Vec::new(), fastrand::Rng::with_seed(1));
    let mut turn = |shaper: Shaper, seconds| {
        let span = shaper.during(lab, 0, || Ok((pass(TURN.0), pass(seconds)).1))?;
        others
            .iter_mut()
            .try_for_each(|other| other.update().map(drop).map(|()| other.samples.0.clear()))?;
        job.update()?;
        let mut samples = std::mem::take(&mut job.samples);
        samples.0.retain(|sample| span.contains(&sample.at));
        anyhow::Ok(samples)
    };
    (0..WARM_UP as u32).try_for_each(|_| turn(Shaper::Bare, TURN.1).map(drop))?;
    for _ in 0..ROUNDS {
        let (mut round, mut order) = (<[Samples; 3]>::default(), [0, 1, 2]);
        rng.shuffle(&mut order);
        for index in order {
            round[index] = turn(SHAPERS[index], TURN.1)?;
        }
        all.push(round);
    }
    job.stop()?;
    others.iter().try_for_each(Job::stop).map(|()| all)
}

/// Prints how each shaper's `figure` is `changed` from the bare interface's, and judges the enforcer's.
fn compare(
    rounds: &[[Samples; 3]],
    figure: fn(&[&Samples]) -> f64,
    changed: fn(f64, f64) -> f64,
    most: f64,
) -> u32 {
    let of = |some: &[&[Samples; 3]], index: usize| {
        figure(&Vec::from_iter(some.iter().map(|round| &round[index])))
    };
    println!("  {:32}{:.3}", Shaper::Bare.name(), of(&Vec::from_iter(rounds), 0));
    let judge = |(index, base): (usize, usize)| {
        let [change, low, high] =
            with_confidence(rounds, |some| changed(of(some, base), of(some, index)));
        let pair = format!("{}, from {}", SHAPERS[index].name(), SHAPERS[base].name());
        let line = format!("{pair:32}{change:+.3} (95%: {low:+.3} to {high:+.3})");
        if SHAPERS[index] == Shaper::Enforcer {
            return verdict(change < most, line);
        }
        println!("  {line}");
        0
    };
    [(1, 0), (2, 0), (2, 1)].into_iter().map(judge).sum()
}

/// Gives the number of targets missed.
pub fn run() -> Result<u32> {
    let lab = Lab::back_to_back()?;
    let jvm = Jvm::tuned(&lab, "java", true, false)?;
    let _broker =
        Broker::start(&lab, Setup { optimised: true, stock_collector: true, ..Setup::default() })?;

    println!("\nMB/s of two producers flat out, and the percentage lost (target: under 2)");
    jvm.create_topic_with("orders-bulk", 2, short_retention(64))?;
    let bulk = rounds(
        &lab,
        &mut jvm.run(&Work::new("bulk", "orders-bulk", 2, Kind::Bulk(None)))?,
        &mut [],
    )?;
    let rate = |turns: &[&Samples]| {
        turns.iter().flat_map(|one| &one.0).map(|one| one.bytes as f64).sum::<f64>()
            / turns.len() as f64
            / TURN.1
            / MB
    };
    let misses = compare(&bulk, rate, |before, after| (1.0 - after / before) * 100.0, 2.0);

    println!(
        "\np99 in ms from a producer of 2 MB/s to its consumer, and its rise (target: under 0.05)"
    );
    jvm.create_topic("orders", 1, true)?;
    let producer = jvm.run(&Work::new("light", "orders", 1, Kind::Paced(2.0 * MB)))?;
    let mut consumer = jvm.run(&Work::new("light", "orders", 1, Kind::Consume("light".into())))?;
    let light = rounds(&lab, &mut consumer, &mut [producer])?;
    let p99 = |turns: &[&Samples]| {
        quantile(
            &mut Vec::from_iter(turns.iter().flat_map(|one| &one.0).map(|one| one.latency)),
            0.99,
        ) * 1e3
    };
    Ok(misses + compare(&light, p99, |before, after| after - before, 0.05))
}
