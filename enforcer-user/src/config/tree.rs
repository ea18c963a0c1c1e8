//! Checks the class tree, and completes it with its defaults and the system classes.

use std::collections::HashSet;

use enforcer_ebpf::maps::MAX_CLASSES;
use enforcer_ebpf::meter::MAX_DEPTH;

use super::place::{Place, Problem};
use super::{file, rules, validate};
use crate::model::{Class, ClassId, Direction, PerDirection, Policy, Rate};

const DEFAULT: &str = "default";
const SYSTEM: &str = "system";
const MAX_NAME_CHARS: usize = 64;
/// HTB forgives debt after a minute, so it cannot hold large packets to less.
const MIN_RATE: Rate = Rate(1000);

pub fn plant(policy: &mut Policy, classes: &[file::Class]) -> Result<(), Problem> {
    for name in ["control", "host"] {
        let reservation =
            PerDirection::from_fn(|direction| policy.capacity[direction].per_system_class());
        policy.classes.push(Class { reservation, ..plain(format!("{SYSTEM}/{name}"), None) });
    }
    let place = Place::default().key("classes");
    policy.top = level(policy, classes, None, &place)?;

    for direction in Direction::BOTH {
        let (reserved, usable) =
            (reserved(policy, &policy.top, direction), policy.capacity[direction].usable());
        if reserved > usable {
            return Err(place.problem(format!(
                "the {direction} reservations add up to {reserved}, but only {usable} of the capacity is \
                 usable after framing and headroom: lower them, or raise `capacity` if the link is faster"
            )));
        }
    }
    // No tenant's weight may crowd out the host's own traffic.
    let heaviest = policy.top.iter().map(|&id| policy[id].weight).max();
    policy.classes[ClassId::HOST.index()].weight = heaviest.unwrap_or(1);
    Ok(())
}

fn plain(path: String, parent: Option<ClassId>) -> Class {
    let (reservation, limit) = Default::default();
    Class { path, parent, children: Vec::new(), rules: Vec::new(), reservation, weight: 1, limit }
}

fn reserved(policy: &Policy, siblings: &[ClassId], direction: Direction) -> Rate {
    siblings.iter().map(|&id| policy[id].reservation[direction]).sum()
}

fn level(
    policy: &mut Policy,
    classes: &[file::Class],
    parent: Option<ClassId>,
    place: &Place,
) -> Result<Vec<ClassId>, Problem> {
    if parent.map_or(0, |id| policy.lineage(id).count()) == MAX_DEPTH {
        return Err(
            place.problem(format!("classes nest at most {MAX_DEPTH} deep: flatten this level"))
        );
    }
    let mut names = HashSet::new();
    for (index, class) in classes.iter().enumerate() {
        let name = class.name.0.as_str();
        let fault = name_fault(name, parent)
            .or((!names.insert(name)).then_some("a sibling has the same name"));
        if let Some(fault) = fault {
            return Err(place
                .item(index)
                .key("name")
                .problem(format!("rename the class {name:?}: {fault}")));
        }
    }

    let mut in_order: Vec<_> = classes.iter().enumerate().collect();
    in_order.sort_by_key(|(_, class)| class.name.0 == DEFAULT);
    let mut ids = Vec::new();
    for (index, class) in in_order {
        let place = place.item(index);
        let id = add(policy, &class.name.0, parent, &place)?;
        fill(policy, id, class, &place)?;
        ids.push(id);
    }
    if !names.contains(DEFAULT) {
        ids.push(add(policy, DEFAULT, parent, place)?);
    }
    Ok(ids)
}

fn name_fault(name: &str, parent: Option<ClassId>) -> Option<&'static str> {
    if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) {
        Some("a name has 1 to 64 characters")
    } else if name.contains(|c: char| c == '/' || c.is_control()) {
        Some("a name has no `/` and no control characters")
    } else {
        (parent.is_none() && name == SYSTEM).then_some("the built-in classes have that name")
    }
}

fn add(
    policy: &mut Policy,
    name: &str,
    parent: Option<ClassId>,
    place: &Place,
) -> Result<ClassId, Problem> {
    if policy.classes.len() == MAX_CLASSES {
        return Err(place.problem(format!(
            "there are more than {MAX_CLASSES} classes, counting the defaults and the built-in ones: merge some"
        )));
    }
    let path = parent.map_or_else(|| name.to_owned(), |id| format!("{}/{name}", policy[id].path));
    policy.classes.push(plain(path, parent));
    Ok(ClassId(policy.classes.len() as u32 - 1))
}

fn fill(
    policy: &mut Policy,
    id: ClassId,
    written: &file::Class,
    place: &Place,
) -> Result<(), Problem> {
    validate::choice(place, "scope", written.scope.as_ref(), "broker", &["cluster"])?;
    let path = policy[id].path.clone();
    let children = match written.classes.0.as_slice() {
        [] => Vec::new(),
        classes => level(policy, classes, Some(id), &place.key("classes"))?,
    };
    let rules = match (&written.rules, written.name.0 == DEFAULT) {
        (Some(_), true) => {
            return Err(place.key("match").problem(format!(
                "`{path}` takes whatever its siblings leave: remove its `match`, or rename it"
            )));
        }
        (Some(rules), false) => rules::rules(&rules.0, &policy.listeners, place, "match")?,
        (None, false) if children.len() < 2 => {
            return Err(place.problem(format!(
                "nothing can reach `{path}`: give it a `match`, or name it `default` to take what its siblings leave"
            )));
        }
        (None, _) => Vec::new(),
    };

    let (mut reservation, mut limit) = (PerDirection::default(), PerDirection::default());
    for direction in Direction::BOTH {
        let stated = |rates: &Option<file::Rates>| rates.as_ref()?.get(direction);
        let of_children = reserved(policy, &children, direction);
        let reserved = stated(&written.reservation).unwrap_or(of_children);
        if Rate::ZERO < reserved && reserved < MIN_RATE {
            return Err(place.key("reservation").problem(format!(
                "the {direction} reservation of `{path}`, {reserved}, is below the least, {MIN_RATE}: is its unit missing?"
            )));
        }
        if reserved < of_children {
            return Err(place.key("reservation").problem(format!(
                "the classes in `{path}` reserve {of_children} to {direction}, more than its own {reserved}: \
                 raise it, leave it out, or lower theirs"
            )));
        }
        match stated(&written.limit) {
            Some(limit) if limit < reserved => {
                return Err(place.key("limit").problem(format!(
                    "the {direction} limit of `{path}`, {limit}, is below its reservation, {reserved}: \
                     raise the limit or lower the reservation"
                )));
            }
            Some(limit) if limit < MIN_RATE => {
                return Err(place.key("limit").problem(format!(
                    "the {direction} limit of `{path}`, {limit}, is below the least, {MIN_RATE}: \
                     raise it, or leave it out for no limit"
                )));
            }
            stated => (reservation[direction], limit[direction]) = (reserved, stated),
        }
    }
    let weight = written.weight.map_or(1, |weight| weight.0.0);
    let parent = policy[id].parent;
    policy.classes[id.index()] =
        Class { path, parent, children, rules, reservation, weight, limit };
    Ok(())
}
