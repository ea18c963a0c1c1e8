//! Turns Kafka's quotas into classes that give each client the same limit.
//!
//! Kafka takes the first entity that fits a client, as the rules take the first class. But it does
//! so for each direction apart, so an entity with a quota for only one may have to let the other by.

use anyhow::{Result, ensure};
use enforcer_ebpf::maps::MAX_CLASSES;

use crate::model::*;

/// Kafka's name for the user of a connection that has none.
const ANONYMOUS: &str = "ANONYMOUS";
/// Quotas above this are how a client is exempted from a default.
const NO_LIMIT: f64 = 1e12;

pub fn import(quotas: &Quotas) -> Result<Import> {
    let (mut import, mut live) = (Import::default(), Vec::new());
    for (entity, values) in quotas {
        let mut remark =
            |key: &str, what: String| import.remarks.push(format!("{entity}: {key} {what}"));
        let rules = rules(entity);
        let (mut replaced, mut rates) = (Vec::new(), PerDirection::default());
        for (key, &value) in values {
            let direction = Direction::BOTH.into_iter().find(|&one| BYTE_RATE_KEYS[one] == key);
            let Some(direction) = direction.filter(|_| entity.ip == Who::Any) else {
                remark(
                    &format!("{}={value}", key.escape_debug()),
                    "is not a byte rate, and stays with Kafka".into(),
                );
                continue;
            };
            if rules.is_none() {
                remark(key, "stays with Kafka, since no rule can hold that name".into());
                continue;
            }
            // One that never applies would, once those above it are removed.
            replaced.push((direction, value));
            if let Some(wider) = shadow(quotas, entity, key) {
                remark(key, format!("is left out, since Kafka prefers that of {wider}"));
                continue;
            }
            if value < MIN_RATE.0 as f64 {
                remark(key, format!("is raised from {value} B/s to the least limit, {MIN_RATE}"));
            }
            rates[direction] = Some(value);
        }
        import.replaced.extend((!replaced.is_empty()).then(|| (entity.clone(), replaced)));
        live.extend(
            rules.filter(|_| rates != PerDirection::default()).map(|rules| (entity, rules, rates)),
        );
    }
    let most = MAX_CLASSES - ClassId::SYSTEM.len() - 1;
    ensure!(
        live.len() <= most,
        "{} entities have byte rates, and a file can have {most} classes: give those with the same rate a default quota first",
        live.len()
    );

    let mut is_any_split = false;
    for (nth, (entity, rules, rates)) in live.iter().enumerate() {
        let lets_by = |direction: Direction| {
            let mut rivals =
                live[nth + 1..].iter().filter(|(_, _, rates)| rates[direction].is_some());
            rates[direction].is_none() && rivals.any(|(later, ..)| overlap(entity, later))
        };
        let only = [(Direction::Fetch, Direction::Produce), (Direction::Produce, Direction::Fetch)]
            .into_iter()
            .find_map(|(other, own)| lets_by(other).then_some(Clause::Direction(own)));
        is_any_split |= only.is_some();
        let rules = rules.iter().map(|rule| [&rule[..], only.as_slice()].concat());
        let names = [(NameKey::User, &entity.user), (NameKey::ClientId, &entity.client_id)];
        let limit = |value: f64| (value < NO_LIMIT).then(|| Rate(value as u64).max(MIN_RATE));
        import.classes.push(Draft {
            title: names
                .iter()
                .filter_map(|(key, who)| title(*key, who))
                .collect::<Vec<_>>()
                .join("+"),
            remarks: vec![entity.to_string()],
            rules: rules.filter(|rule| !rule.is_empty()).collect(),
            reservation: PerDirection::default(),
            each: names.iter().filter(|(_, who)| **who == Who::Each).map(|(key, _)| *key).collect(),
            limit: PerDirection::from_fn(|direction| rates[direction].and_then(limit)),
        });
    }
    let caveats = [
        (
            !live.is_empty(),
            "Kafka lets a client run about ten seconds ahead of its quota, and a class 20 ms unless it has a `burst`",
        ),
        (
            live.iter().any(|(entity, ..)| entity.user != Who::Any),
            "without the agent, connections on TLS and those older than the daemon have no user, and count as ANONYMOUS: \
             keep Kafka's quotas until `connections` shows every user",
        ),
        (
            import.classes.iter().any(|class| !class.each.is_empty()),
            "of a default's names, about a thousand at a time have a limit each, and further ones share one",
        ),
        (
            is_any_split,
            "a connection that both produces and fetches has one class, so where that has a `direction`, its lesser traffic has no limit",
        ),
    ];
    import
        .remarks
        .extend(caveats.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into()));
    Ok(import)
}

fn title(key: NameKey, who: &Who) -> Option<String> {
    match who {
        Who::Named(name) => Some(name.raw().into()),
        Who::Each => Some(format!("each-{key}")),
        Who::Any => None,
    }
}

/// None for a name that no rule can hold, or an empty one, which Kafka never looks up.
fn rules(entity: &Entity) -> Option<Vec<Vec<Clause>>> {
    let clauses = |key, who: &Who| match who {
        Who::Named(name) if name.raw().is_empty() => None,
        Who::Named(name) => {
            Some(vec![Clause::Globs(key, vec![Globs::literal(key, name.raw(), "")?])])
        }
        Who::Each | Who::Any => Some(Vec::new()),
    };
    let mut users = vec![clauses(NameKey::User, &entity.user)?];
    users.extend(
        (entity.user == Who::Named(ANONYMOUS.into())).then(|| vec![Clause::Without(NameKey::User)]),
    );
    let client = clauses(NameKey::ClientId, &entity.client_id)?;
    Some(users.into_iter().map(|user| [user, client.clone()].concat()).collect())
}

/// An entity that comes first, has `key`, and fits every client that this one does.
fn shadow(quotas: &Quotas, entity: &Entity, key: &str) -> Option<Entity> {
    let wider = |who: &Who| [who.clone(), Who::Each, Who::Any];
    let mut candidates = wider(&entity.user).into_iter().flat_map(|user| {
        wider(&entity.client_id).map(|client_id| Entity {
            user: user.clone(),
            client_id,
            ip: Who::Any,
        })
    });
    candidates.find(|other| {
        other < entity && quotas.get(other).is_some_and(|values| values.contains_key(key))
    })
}

/// Whether any client fits both.
fn overlap(a: &Entity, b: &Entity) -> bool {
    let differ = |a: &Who, b: &Who| matches!((a, b), (Who::Named(a), Who::Named(b)) if a != b);
    !differ(&a.user, &b.user) && !differ(&a.client_id, &b.client_id)
}
