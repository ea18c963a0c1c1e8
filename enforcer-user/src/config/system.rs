//! The built-in classes, and what `system:` may change of them.

use super::file::{System, SystemClass};
use super::place::{Place, Problem};
use super::terms::{self, Stated};
use crate::model::{ClassId, Direction, Policy, Precedence, Rate};

/// In the order of [`ClassId::SYSTEM`].
pub const NAMES: [&str; 5] = ["control", "host", "controller", "replication", "credit"];

fn written(system: Option<&System>, id: ClassId) -> Option<&SystemClass> {
    let System { control, host, controller, replication } = system?;
    [control, host, controller, replication].get(id.index())?.as_ref()
}

/// Sets their reservations and limits, and with that the usable capacity.
pub fn reserve(policy: &mut Policy, system: Option<&System>) -> Result<(), Problem> {
    let is_reserved = |id: &ClassId| *id != ClassId::CREDIT && policy.is_in_use(*id);
    let reserved: Vec<_> = ClassId::SYSTEM.into_iter().filter(is_reserved).collect();
    for (id, direction) in reserved.iter().flat_map(|id| Direction::BOTH.map(|one| (id, one))) {
        policy.classes[id.index()].terms.reservation[direction] =
            policy.capacity[direction].for_system().scaled(1, reserved.len() as u64);
    }

    // All percentages are of the capacity that is usable by default.
    let mut changed = Vec::new();
    for id in ClassId::SYSTEM {
        let Some(class) = written(system, id) else { continue };
        let (name, place) = (NAMES[id.index()], Place::default().key("system"));
        let place = place.key(name);
        if !policy.is_in_use(id) {
            let or = if id == ClassId::REPLICATION { ", set `peers`" } else { "" };
            return Err(place.problem(format!(
                "no listener has `role: {name}`, so this class gets no traffic: add one{or}, or remove this"
            )));
        }
        let is_first = id.precedence() != Precedence::Ordinary;
        let refused = [
            ("weight", is_first && class.weight.is_some()),
            ("priority", is_first && class.priority.is_some()),
            ("limit", id.precedence() == Precedence::Urgent && class.limit.is_some()),
        ];
        if let Some((key, _)) = refused.into_iter().find(|(_, is_refused)| *is_refused) {
            return Err(place.key(key).problem(format!(
                "`system/{name}` is served before all borrowing, so that the broker stays in its cluster: remove its `{key}`"
            )));
        }
        let (reservation, limit) = (class.reservation.as_ref(), class.limit.as_ref());
        let mut terms =
            Stated { reservation, limit, ..Stated::default() }.resolve(policy, id, &place)?;
        for direction in Direction::BOTH {
            let own = &mut terms.reservation[direction];
            if reservation.and_then(|both| both.get(direction)).is_none() {
                *own = policy[id].terms.reservation[direction]
                    .min(terms.limit[direction].unwrap_or(Rate::UNLIMITED));
            } else if *own == Rate::ZERO {
                return Err(place.key("reservation").problem(format!(
                    "without a reservation, `system/{name}` could be cut off: give it one, or leave this out"
                )));
            }
        }
        changed.push((id, terms, place));
    }
    for (id, terms, place) in changed {
        policy.classes[id.index()].terms = terms;
        terms::check(&policy[id], &place)?;
        if let Some(direction) =
            Direction::BOTH.into_iter().find(|&one| policy.usable(one) == Rate::ZERO)
        {
            return Err(place.key("reservation").problem(format!(
                "the system classes reserve all of the {direction} capacity: lower this"
            )));
        }
    }
    Ok(())
}

/// No tenant's weight may crowd out the host's own traffic, and nothing may hold up credit.
pub fn weigh(policy: &mut Policy, system: Option<&System>) {
    let top = || policy.top.iter().map(|&id| policy[id].terms);
    let heaviest = top().map(|terms| terms.weight).max().unwrap_or(1);
    let highest = top().map(|terms| terms.priority).max().unwrap_or(0);
    let credit = &mut policy.classes[ClassId::CREDIT.index()].terms;
    (credit.weight, credit.priority) = (heaviest, highest);

    let (host, written) =
        (&mut policy.classes[ClassId::HOST.index()].terms, written(system, ClassId::HOST));
    host.weight = written.and_then(|host| host.weight).map_or(heaviest, |weight| weight.0.0 as u32);
    host.priority = written.and_then(|host| host.priority).map_or(0, |priority| priority.0.0);
}
