//! Checks `protect`, and the rates that are not of bytes.

use std::collections::BTreeSet;

use enforcer_ebpf::maps::MAX_ENTRANCES;

use super::file::File;
use super::place::{Place, Problem};
use super::rate::WrittenFrequency;
use super::scalar::Scalar;
use crate::model::*;

/// Below this, a class of small requests would be held to a few packets a minute.
const LEAST_REQUESTS: Frequency = Frequency(1_000_000);

pub fn protection(file: &File) -> Result<Protection, Problem> {
    let Some(written) = &file.protect else { return Ok(Protection::default()) };
    let place = Place::default().key("protect").key("disk_free");
    let disk_free = written
        .disk_free
        .as_ref()
        .map(|marks| Watermarks { slow: marks.slow.0.0, stop: marks.stop.0.0 });
    if let Some(Watermarks { slow, stop }) = disk_free {
        if file.log_dirs.0.is_empty() {
            return Err(place.problem("`disk_free` watches the volumes in `log_dirs`: add that"));
        }
        let is_in_order = match (slow, stop) {
            (Watermark::Percent(slow), Watermark::Percent(stop)) => slow > stop && stop > 0.0,
            (Watermark::Bytes(slow), Watermark::Bytes(stop)) => slow > stop && stop > Bytes(0),
            _ => {
                return Err(
                    place.problem("give `slow` and `stop` both as percentages, or both as amounts")
                );
            }
        };
        if !is_in_order {
            return Err(place.problem(format!("these are of free space, so `slow`, {slow}, must be above `stop`, {stop}, and that above zero")));
        }
    }
    Ok(Protection { latency: written.latency.map(|time| time.0.0), disk_free })
}

/// From the request, connection and mutation rates, as they are written.
pub fn frequencies(
    written: [Option<Scalar<WrittenFrequency>>; 3],
    place: &Place,
) -> Result<Frequencies, Problem> {
    let [request_rate, connection_rate, mutation_rate] =
        written.map(|one| one.map(|rate| rate.0.0));
    if request_rate.is_some_and(|rate| rate < LEAST_REQUESTS) {
        return Err(place
            .key("request_rate")
            .problem(format!("the least `request_rate` is {LEAST_REQUESTS}: raise it")));
    }
    Ok(Frequencies { request_rate, connection_rate, mutation_rate })
}

/// A SYN shows only its source and its listener.
pub fn check_rate_of_copies(policy: &Policy, id: ClassId, place: &Place) -> Result<(), Problem> {
    let class = &policy[id];
    let is_early = |key: &EachKey| matches!(key, EachKey::Source | EachKey::Listener);
    let of_copies = class.each.as_ref().filter(|each| each.frequencies.connection_rate.is_some());
    if of_copies.is_some_and(|each| !each.by.iter().all(is_early)) {
        return Err(place.key("each").problem("a connection has no name before it is open, so a `connection_rate` can be for each `source` or `listener` only"));
    }
    Ok(())
}

/// Refuses a `connection_rate` that would hold for no connection, or for those that its rule leaves out.
pub fn check_gates(policy: &Policy) -> Result<(), Problem> {
    let place = Place::default().key("classes");
    let has_gate =
        |id: &ClassId| policy[*id].frequencies().any(|all| all.connection_rate.is_some());
    let mut unreached: BTreeSet<_> = policy.ids().filter(has_gate).collect();
    if unreached.is_empty() {
        return Ok(());
    }
    let needs_a_name =
        |id: &&ClassId| policy.lineage(**id).any(|one| asks_for_more_than_a_syn(&policy[one]));
    if let Some(&id) = unreached.iter().find(needs_a_name) {
        return Err(place.problem(format!(
            "a connection has no name before it is open, so `{}` can have a `connection_rate` only with a rule of just `source` and `listener`",
            policy[id].path
        )));
    }
    if policy.sources().len() * policy.listeners.len() > MAX_ENTRANCES {
        return Err(place.problem(format!("with a `connection_rate`, the listeners times the `source` networks are at most {MAX_ENTRANCES}: merge some")));
    }
    let mut syns = policy.syn_classes();
    while let Some(&id) = unreached.first() {
        let Some((.., class)) = syns.next() else {
            return Err(place.problem(format!(
                "no client's source and listener alone lead to `{}`, so its `connection_rate` would never hold: \
                 it needs a rule of just those, and no class before it that takes them, as one with a `not` may",
                policy[id].path
            )));
        };
        policy.lineage(class).for_each(|above| _ = unreached.remove(&above));
    }
    Ok(())
}

fn asks_for_more_than_a_syn(class: &Class) -> bool {
    let is_late = |one: &Condition| {
        !matches!(one, Condition::Source(_) | Condition::Listener(_) | Condition::Not(_))
    };
    !class.rules.is_empty()
        && class.rules.iter().all(|rule| rule.conditions().into_iter().any(is_late))
}
