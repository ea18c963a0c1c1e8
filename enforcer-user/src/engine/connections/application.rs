//! The name under which `each` files a connection.

use crate::model::{Each, EachKey, Facts, Grouping, Name, Tenant};

/// Client ids that tell nothing of who is using them, without their counters.
const LIBRARY_DEFAULTS: [&str; 10] = [
    "",
    "producer",
    "consumer",
    "adminclient",
    "console-producer",
    "console-consumer",
    "rdkafka",
    "kgo",
    "sarama",
    "kafkajs",
];
/// Those that go on with a version.
const VERSIONED_DEFAULTS: [&str; 2] = ["kafka-python-", "aiokafka-"];

/// Stands for a key whose value is not known, beside others that are.
const UNKNOWN: &str = "-";

/// None if no key's value is known.
pub fn copy_name(each: &Each, facts: &Facts) -> Option<Name> {
    let value = |key: &EachKey| match key {
        EachKey::Application => application(facts),
        EachKey::Name(key) => facts.name(*key).map(|name| name.raw().to_owned()),
        EachKey::Source => facts.source.map(|source| source.to_string()),
        EachKey::Listener => facts.listener.map(|port| port.to_string()),
        EachKey::Partition => facts.partition.map(|partition| partition.to_string()),
    };
    let values: Vec<_> = each.by.iter().map(value).collect();
    let parts: Vec<_> = values.iter().map(|value| value.as_deref().unwrap_or(UNKNOWN)).collect();
    values.iter().any(Option::is_some).then(|| parts.join("/").as_str().into())
}

fn application(facts: &Facts) -> Option<String> {
    Some(match tenant(Grouping::Application, facts)? {
        Tenant::Source(address, _) => address.to_string(),
        Tenant::User(name) | Tenant::ClientId(name) | Tenant::Group(name) | Tenant::Topic(name) => {
            name.raw().into()
        }
    })
}

pub fn tenant(grouping: Grouping, facts: &Facts) -> Option<Tenant> {
    let id = facts.client_id.as_ref().map(Name::raw);
    match (grouping, facts.user.clone()) {
        (Grouping::Group, _) => facts.group.clone().map(Tenant::Group),
        (Grouping::Topic, _) => facts.topic.clone().map(Tenant::Topic),
        (Grouping::User, user) | (Grouping::Application, user @ Some(_)) => user.map(Tenant::User),
        (Grouping::ClientId | Grouping::Application, _) => match id.and_then(chosen_part) {
            Some(chosen) => Some(Tenant::ClientId(chosen.into())),
            None => Some(Tenant::Source(
                facts.source?,
                id.map(|id| before_counter(id).unwrap_or(id).into()),
            )),
        },
    }
}

/// A glob for what [`before_counter`] takes off.
pub const COUNTER: &str = "[-_.#:][0-9]*";

/// None if it has no trailing counter.
fn before_counter(client_id: &str) -> Option<&str> {
    let before_digits = client_id.trim_end_matches(|c: char| c.is_ascii_digit());
    before_digits
        .strip_suffix(['-', '_', '.', '#', ':'])
        .filter(|_| before_digits.len() < client_id.len())
}

/// A client id without its trailing counter, unless a library made it up.
fn chosen_part(client_id: &str) -> Option<&str> {
    let counted = before_counter(client_id);
    let stem = counted.unwrap_or(client_id);
    let is_default = LIBRARY_DEFAULTS.contains(&stem)
        // Java's `consumer-<group>-<n>`.
        || (counted.is_some() && stem.starts_with("consumer-"))
        || VERSIONED_DEFAULTS.iter().any(|prefix| stem.starts_with(prefix));
    (!is_default).then_some(stem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_application_is_a_user_a_chosen_client_id_or_an_address() {
        for (user, client_id, expected) in [
            (Some("etl"), Some("job-1"), "etl"),
            (None, Some("job-199"), "job"),
            (None, Some("job_2_7"), "job_2"),
            (None, Some("tenant2"), "tenant2"),
            (None, Some("job-"), "job-"),
            (None, Some("consumer-billing"), "consumer-billing"),
            (None, Some("consumer-billing-3"), "10.0.0.1"),
            (None, Some("producer-12"), "10.0.0.1"),
            (None, Some("rdkafka"), "10.0.0.1"),
            (None, Some("kafka-python-2.2.3"), "10.0.0.1"),
            (None, None, "10.0.0.1"),
        ] {
            let facts = Facts {
                source: Some([10, 0, 0, 1].into()),
                user: user.map(Name::from),
                client_id: client_id.map(Name::from),
                ..Facts::default()
            };
            assert_eq!(application(&facts).unwrap(), expected);
        }
    }
}
