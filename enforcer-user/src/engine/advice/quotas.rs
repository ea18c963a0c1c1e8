//! Turns Kafka's quotas into classes that give each client the same limit.
//!
//! Kafka takes the first entity that fits a client, as the rules take the first class. But it does
//! so for each kind of quota apart, so an entity without one kind may have to let that traffic by.

use anyhow::{Result, ensure};
use enforcer_ebpf::maps::MAX_CLASSES;

use crate::model::*;

/// Kafka's name for the user of a connection that has none.
const ANONYMOUS: &str = "ANONYMOUS";
/// Quotas above this are how a client is exempted from a default.
const NO_LIMIT: f64 = 1e12;

/// Each with the direction of the connections that it is about. An admin client's have none.
const KINDS: [(&str, Option<Direction>); 3] = [
    (BYTE_RATE_KEYS.produce, Some(Direction::Produce)),
    (BYTE_RATE_KEYS.fetch, Some(Direction::Fetch)),
    ("controller_mutation_rate", None),
];
const CONNECTION_RATE: &str = "connection_creation_rate";

pub fn import(quotas: &Quotas) -> Result<Import> {
    let (mut import, mut live) = (Import::default(), Vec::new());
    for (entity, values) in quotas.iter().filter(|(entity, _)| entity.ip == Who::Any) {
        let (rules, mut replaced, mut rates) = (rules(entity), Vec::new(), [None; KINDS.len()]);
        for (key, &value) in values {
            let mut remark = |what: &str| {
                import.remarks.push(format!("{entity}: {}={value} {what}", key.escape_debug()))
            };
            let Some(kind) = KINDS.iter().position(|(known, _)| known == key) else {
                remark("has nothing like it here, and stays with Kafka");
                continue;
            };
            if rules.is_none() {
                remark("stays with Kafka, since no rule can hold that name");
                continue;
            }
            // One that never applies would, once those above it are removed.
            replaced.extend(KINDS[kind].1.map(|direction| (direction, value)));
            if let Some(wider) = shadow(quotas, entity, key) {
                remark(&format!("is left out, since Kafka prefers that of {wider}"));
                continue;
            }
            let least =
                if KINDS[kind].1.is_some() { MIN_RATE.0 as f64 } else { *Frequency::RANGE.start() };
            if value < least {
                remark(&format!("is raised to the least, {least}"));
            }
            rates[kind] = Some(value.max(least));
        }
        import.replaced.extend((!replaced.is_empty()).then(|| (entity.clone(), replaced)));
        live.extend(
            rules.filter(|_| rates.iter().any(Option::is_some)).map(|rules| (entity, rules, rates)),
        );
    }
    let most = MAX_CLASSES - ClassId::SYSTEM.len() - 1;
    ensure!(
        live.len() <= most,
        "{} entities have quotas, and a file can have {most} classes: give those with the same rate a default quota first",
        live.len()
    );

    let mut is_any_split = false;
    for (nth, (entity, rules, rates)) in live.iter().enumerate() {
        let lets_by = |kind: &usize| {
            let mut rivals = live[nth + 1..].iter().filter(|(_, _, rates)| rates[*kind].is_some());
            rates[*kind].is_none() && rivals.any(|(later, ..)| overlap(entity, later))
        };
        let others: Vec<_> =
            (0..KINDS.len()).filter(lets_by).filter_map(|kind| KINDS[kind].1).collect();
        let [produce, fetch, mutations] = *rates;
        let only = (0..KINDS.len()).any(|kind| lets_by(&kind)).then(|| match mutations {
            Some(_) => Clause::NotDirection(others),
            None => Clause::Direction(
                Direction::BOTH.into_iter().filter(|one| !others.contains(one)).collect(),
            ),
        });
        is_any_split |= only.is_some();
        let rules = rules.iter().map(|rule| [&rule[..], only.as_slice()].concat());
        let names = [(NameKey::User, &entity.user), (NameKey::ClientId, &entity.client_id)];
        let limit = |value: f64| (value < NO_LIMIT).then_some(Rate(value as u64));
        import.classes.push(Draft {
            title: names
                .iter()
                .filter_map(|(key, who)| title(*key, who))
                .collect::<Vec<_>>()
                .join("+"),
            remarks: vec![entity.to_string()],
            rules: rules.filter(|rule| !rule.is_empty()).collect(),
            reservation: PerDirection::default(),
            each: names
                .iter()
                .filter(|(_, who)| **who == Who::Each)
                .map(|(key, _)| EachKey::Name(*key))
                .collect(),
            limit: PerDirection { produce: produce.and_then(limit), fetch: fetch.and_then(limit) },
            frequencies: Frequencies {
                mutation_rate: mutations.and_then(frequency),
                ..Frequencies::default()
            },
        });
    }
    add_addresses(&mut import, quotas);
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
            import.classes.iter().any(|class| class.frequencies != Frequencies::default()),
            "the rates of mutations and connections also stay with Kafka, which counts mutations on TLS and for all brokers together",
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

/// None if it is beyond any limit.
fn frequency(value: f64) -> Option<Frequency> {
    Frequency::RANGE.contains(&value).then(|| value.into())
}

/// Their classes come last, so that they take no connection from a class with a limit.
fn add_addresses(import: &mut Import, quotas: &Quotas) {
    let takes_nameless = |class: &Draft| {
        class.rules.is_empty() || class.rules.iter().any(|rule| rule.iter().all(Clause::is_negated))
    };
    let is_shadowed = import.classes.iter().any(takes_nameless);
    for (entity, values) in quotas.iter().filter(|(entity, _)| entity.ip != Who::Any) {
        for (key, &value) in values {
            let whom = match &entity.ip {
                Who::Named(name) => name
                    .raw()
                    .parse()
                    .ok()
                    .map(|address| (vec![vec![Clause::Source(address)]], Vec::new())),
                _ => Some((Vec::new(), vec![EachKey::Source])),
            };
            let is_carried =
                key == CONNECTION_RATE && value >= *Frequency::RANGE.start() && !is_shadowed;
            let Some((rules, each)) = whom.filter(|_| is_carried) else {
                let why = if is_shadowed {
                    "a default for users or client ids already takes every connection"
                } else {
                    "no class can say that"
                };
                import.remarks.push(format!(
                    "{entity}: {}={value} stays with Kafka, since {why}",
                    key.escape_debug()
                ));
                continue;
            };
            let frequencies =
                Frequencies { connection_rate: frequency(value), ..Frequencies::default() };
            let title =
                if let Who::Named(name) = &entity.ip { name.raw().into() } else { String::new() };
            import.classes.push(Draft {
                title,
                remarks: vec![entity.to_string()],
                rules,
                each,
                frequencies,
                ..Draft::default()
            });
        }
    }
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
