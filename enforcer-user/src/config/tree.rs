//! Checks the class tree, and completes it with its defaults.

use std::collections::HashSet;

use enforcer_ebpf::maps::MAX_CLASSES;
use enforcer_ebpf::meter::MAX_DEPTH;

use super::place::{Place, Problem};
use super::terms::{self, Stated};
use super::{file, protect, rules, system};
use crate::model::{
    Class, ClassId, Direction, Each, EachKey, PerDirection, Policy, Rate, Scope, Terms,
};

pub const DEFAULT: &str = "default";
pub const SYSTEM: &str = "system";
pub const MAX_NAME_CHARS: usize = 64;

pub fn plant(policy: &mut Policy, file: &file::File) -> Result<(), Problem> {
    policy.classes.extend(system::NAMES.map(|name| plain(format!("{SYSTEM}/{name}"), None)));
    let system = file.system.as_ref();
    system::reserve(policy, system)?;
    let place = Place::default().key("classes");
    policy.top = level(policy, &file.classes.0, None, &place)?;

    check_room(policy, &place)?;
    system::weigh(policy, system);
    Ok(())
}

/// How much of a cluster's reservation falls on this link shows only when it runs.
fn check_room(policy: &Policy, place: &Place) -> Result<(), Problem> {
    let copies = policy.copies_of(policy.reserved_here(&policy.top, Direction::Produce));
    for direction in Direction::BOTH {
        let (reserved, usable) =
            (policy.reserved_here(&policy.top, direction), policy.usable(direction));
        let replication = &policy[ClassId::REPLICATION].terms;
        if reserved + (copies - replication.reservation[direction]) > usable {
            let copies = match copies {
                Rate::ZERO => String::new(),
                _ => format!(" and the copies of what is produced to {copies}"),
            };
            return Err(place.problem(format!(
                "the {direction} reservations add up to {reserved}{copies}, but only {usable} of the capacity is \
                 usable after framing and headroom: lower them, or raise `capacity` if the link is faster"
            )));
        }
        if let Some(limit) = replication.limit[direction].filter(|limit| *limit < copies) {
            return Err(Place::default().key(SYSTEM).key("replication").key("limit").problem(format!(
                "the copies of the produce reservations need {copies}, more than this {direction} limit, {limit}: raise it"
            )));
        }
    }
    Ok(())
}

fn plain(path: String, parent: Option<ClassId>) -> Class {
    let (children, rules, scope) = Default::default();
    Class {
        path,
        parent,
        children,
        rules,
        terms: Terms::default(),
        scope,
        each: None,
        disconnects: false,
    }
}

fn scope(policy: &Policy, word: &str, place: &Place) -> Result<Scope, Problem> {
    let scope =
        place.choice("scope", word, &[("broker", Scope::Broker), ("cluster", Scope::Cluster)])?;
    if scope == Scope::Cluster && policy.cluster.is_none() {
        return Err(place.key("scope").problem(
            "the daemons split such rates through the cluster: add `kafka: { bootstrap: localhost:9092 }`",
        ));
    }
    Ok(scope)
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
    let by_application = || Each::new(vec![EachKey::Application], PerDirection::default());
    let each = (path == DEFAULT).then(by_application);
    let scope = parent.map(|id| policy[id].scope).unwrap_or_default();
    policy.classes.push(Class {
        each,
        scope,
        disconnects: parent.is_some_and(|id| policy[id].disconnects),
        ..plain(path, parent)
    });
    Ok(ClassId(policy.classes.len() as u32 - 1))
}

fn fill(
    policy: &mut Policy,
    id: ClassId,
    written: &file::Class,
    place: &Place,
) -> Result<(), Problem> {
    if let Some(word) = &written.scope {
        policy.classes[id.index()].scope = scope(policy, &word.0, place)?;
    }
    if let Some(word) = &written.over_limit {
        policy.classes[id.index()].disconnects =
            place.choice("over_limit", &word.0, &[("wait", false), ("disconnect", true)])?;
    }
    // Before its children, whose percentages are of these.
    policy.classes[id.index()].terms = own_terms(policy, id, written, place)?;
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

    cover_children(policy, id, &children, written, place)?;
    terms::check(&policy[id], place)?;
    let each = match &written.each {
        Some(each) => terms::each(policy, id, &each.0, &place.key("each"))?,
        None => policy[id].each.clone().filter(|_| children.is_empty()),
    };
    if each.is_some() && !children.is_empty() {
        return Err(place.key("each").problem(format!(
            "`{path}` is already divided into `classes`: move `each` to one of them, such as its `default`"
        )));
    }
    let class = &mut policy.classes[id.index()];
    (class.children, class.rules, class.each) = (children, rules, each);
    protect::check_rate_of_copies(policy, id, place)
}

fn own_terms(
    policy: &Policy,
    id: ClassId,
    written: &file::Class,
    place: &Place,
) -> Result<Terms, Problem> {
    let (path, scope) = (&policy[id].path, policy[id].scope);
    let split = policy.lineage(id).find(|&above| policy[above].scope == Scope::Cluster);
    if let (Some(above), Scope::Broker, Some(_)) = (split, scope, &written.reservation) {
        return Err(place.key("reservation").problem(format!(
            "`{path}` cannot reserve on each broker what `{}` has for the whole cluster: give both one `scope`",
            policy[above].path
        )));
    }
    let stated = Stated {
        reservation: written.reservation.as_ref(),
        limit: written.limit.as_ref(),
        soft_limit: written.soft_limit.as_ref(),
        burst: written.burst.as_ref(),
    };
    Ok(Terms {
        weight: written.weight.map_or(1, |weight| weight.0.0 as u32),
        priority: written.priority.map_or(0, |priority| priority.0.0),
        frequencies: protect::frequencies(
            [written.request_rate, written.connection_rate, written.mutation_rate],
            place,
        )?,
        warm_up: written.warm_up.map(|time| time.0.0),
        ..stated.resolve(policy, id, place)?
    })
}

/// A parent reserves at least what its children do, and just that where it states nothing.
fn cover_children(
    policy: &mut Policy,
    id: ClassId,
    children: &[ClassId],
    written: &file::Class,
    place: &Place,
) -> Result<(), Problem> {
    let (path, scope) = (policy[id].path.clone(), policy[id].scope);
    for direction in Direction::BOTH {
        let alike = children.iter().filter(|&&child| policy[child].scope == scope);
        let of_children = alike.map(|&child| policy[child].terms.reservation[direction]).sum();
        let own = &mut policy.classes[id.index()].terms.reservation[direction];
        if written.reservation.as_ref().and_then(|both| both.get(direction)).is_none() {
            *own = of_children;
        } else if *own < of_children {
            return Err(place.key("reservation").problem(format!(
                "the classes in `{path}` reserve {of_children} to {direction}, more than its own {own}: \
                 raise it, leave it out, or lower theirs"
            )));
        }
    }
    Ok(())
}
