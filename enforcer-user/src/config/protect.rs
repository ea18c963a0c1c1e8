//! Checks `protect`, and the rates that are not of bytes.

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
pub fn check_connection_rate(policy: &Policy, id: ClassId, place: &Place) -> Result<(), Problem> {
    let class = &policy[id];
    let is_early = |key: &EachKey| matches!(key, EachKey::Source | EachKey::Listener);
    let of_copies = class.each.as_ref().filter(|each| each.frequencies.connection_rate.is_some());
    if of_copies.is_some_and(|each| !each.by.iter().all(is_early)) {
        return Err(place.key("each").problem("a connection has no name before it is open, so a `connection_rate` can be for each `source` or `listener` only"));
    }
    Ok(())
}

fn is_open_to_a_syn(policy: &Policy, id: ClassId) -> bool {
    let is_early = |one: &Condition| {
        matches!(one, Condition::Source(_) | Condition::Listener(_) | Condition::Not(_))
    };
    let rules = &policy[id].rules;
    rules.is_empty() || rules.iter().any(|rule| rule.conditions().into_iter().all(is_early))
}

pub fn check_gates(policy: &Policy) -> Result<(), Problem> {
    let place = Place::default().key("classes");
    let has_gate = |id: &ClassId| {
        let Class { terms, each, .. } = &policy[*id];
        terms
            .frequencies
            .connection_rate
            .or(each.as_ref().and_then(|each| each.frequencies.connection_rate))
            .is_some()
    };
    for id in policy.ids().filter(has_gate) {
        let leads_on = |leaf: ClassId| {
            policy.lineage(leaf).any(|above| above == id)
                && policy.lineage(leaf).all(|one| is_open_to_a_syn(policy, one))
        };
        let is_entered = policy[id].children.is_empty() && leads_on(id)
            || policy.leaves().any(|leaf| leads_on(leaf) && enters(policy, id, leaf));
        if !is_entered {
            return Err(place.problem(format!(
                "a connection has no name before it is open, so `{}` can have a `connection_rate` only with a rule of just `source` and `listener`",
                policy[id].path
            )));
        }
    }
    if policy.has(|all| all.connection_rate)
        && policy.sources().len() * policy.listeners.len() > MAX_ENTRANCES
    {
        return Err(place.problem(format!("with a `connection_rate`, the listeners times the `source` networks are at most {MAX_ENTRANCES}: merge some")));
    }
    Ok(())
}

/// A parent without rules is entered only through a rule below it, unless it is a default.
fn enters(policy: &Policy, parent: ClassId, leaf: ClassId) -> bool {
    let is_default = policy[parent].path.rsplit('/').next() == Some(super::tree::DEFAULT);
    let mut below = policy.lineage(leaf).take_while(|id| *id != parent).chain([parent]);
    is_default || below.any(|id| !policy[id].rules.is_empty())
}
