//! What `import-quotas` and `suggest` propose, once it is written and read back.

use proptest::prelude::*;

use super::*;
use crate::config;

const MUTATIONS: &str = "controller_mutation_rate";

fn read_back(head: &str, classes: &[Draft]) -> Policy {
    let text = format!(
        "interface: e\nlisteners: 9092\n{head}\n{}",
        config::write_classes(classes).unwrap()
    );
    config::parse(&text).unwrap_or_else(|why| panic!("{why}\n{text}")).policy
}

fn who(names: [&'static str; 2]) -> impl Strategy<Value = Who> {
    prop::sample::select(vec![
        Who::Named(names[0].into()),
        Who::Named(names[1].into()),
        Who::Each,
        Who::Any,
    ])
}

/// The entity whose quota applies, by the list in Kafka's documentation, and who shares it.
fn as_kafka_has_it(quotas: &Quotas, user: &str, client: &str, key: &str) -> Option<(f64, String)> {
    let (u, c) = (Who::Named(user.into()), Who::Named(client.into()));
    let (each, any) = (Who::Each, Who::Any);
    let order = [
        (&u, &c),
        (&u, &each),
        (&u, &any),
        (&each, &c),
        (&each, &each),
        (&each, &any),
        (&any, &c),
        (&any, &each),
    ];
    order.into_iter().find_map(|(by_user, by_client)| {
        let entity = Entity { user: by_user.clone(), client_id: by_client.clone(), ip: Who::Any };
        let tags = [(by_user, user), (by_client, client)]
            .map(|(who, name)| if *who == any { "" } else { name });
        Some((*quotas.get(&entity)?.get(key)?, tags.join(":")))
    })
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn imported_classes_limit_and_group_clients_as_kafka_does(
        entities in prop::collection::vec((who(["a*", "ANONYMOUS"]), who(["x", "y"]), 1..8u8), 0..10),
    ) {
        let mut quotas = Quotas::new();
        for (nth, (user, client_id, keys)) in entities.into_iter().enumerate() {
            let set = Direction::BOTH.into_iter().filter(|one| keys & (1 << *one as u8) != 0);
            let values = set.map(|one| (BYTE_RATE_KEYS[one].into(), (1000 * (nth + 1) + one as usize) as f64));
            let mutations = (keys & 4 != 0).then(|| (MUTATIONS.into(), (nth + 1) as f64));
            quotas.insert(Entity { user, client_id, ip: Who::Any }, values.chain(mutations).collect());
        }
        quotas.remove(&Entity::default());
        let policy = read_back("capacity: 1 Gbit/s", &import(&quotas).unwrap().classes);
        for direction in Direction::BOTH {
            let mut sharers = Vec::new();
            for (user, client) in [Some("a*"), Some("ab"), None].into_iter().flat_map(|user| ["x", "y", "z"].map(|client| (user, client))) {
                let facts = Facts { user: user.map(Name::from), client_id: Some(client.into()), ..Facts::default() };
                let ours = explain_facts(&policy, &facts).unwrap().limit[direction].clone();
                let theirs = as_kafka_has_it(&quotas, user.unwrap_or("ANONYMOUS"), client, BYTE_RATE_KEYS[direction]);
                prop_assert_eq!(ours.as_ref().map(|limit| limit.rate.0 as f64), theirs.as_ref().map(|quota| quota.0));
                let class = &policy[policy.classify( &facts)];
                let mutations = class.each.as_ref().map_or(class.terms.frequencies, |each| each.frequencies).mutation_rate;
                let expected = as_kafka_has_it(&quotas, user.unwrap_or("ANONYMOUS"), client, MUTATIONS);
                prop_assert_eq!(mutations.map(f64::from), expected.map(|quota| quota.0));
                sharers.extend(ours.map(|limit| limit.class).zip(theirs.map(|quota| quota.1)));
            }
            prop_assert!(sharers.iter().all(|a| sharers.iter().all(|b| (a.0 == b.0) == (a.1 == b.1))), "{sharers:?}");
        }
    }

    #[test]
    fn a_suggestion_passes_its_check_with_limits_near_the_p99(
        rates in prop::collection::vec([0..40_000_000u64, 0..2_000_000u64], 1..40),
        factor in 1..4u32,
    ) {
        let head = format!("capacity: {{ in: 1 Gbit/s, out: 300 Mbit/s }}\nreplication_factor: {factor}");
        let tenant = |nth| Tenant::ClientId(format!("job{nth}").as_str().into());
        let mut survey = Survey::default();
        for second in 0..200 {
            // The last second is a spike, which is above the p99.
            let times = match second { 199 => 9, 190.. => 2, _ => 1 };
            let rate = |[produce, fetch]: [u64; 2]| PerDirection { produce: Rate(produce * times), fetch: Rate(fetch * times) };
            survey.add(rates.iter().enumerate().map(|(nth, both)| (tenant(nth), rate(*both))).collect());
        }
        let policy = read_back(&head, &survey.classes(&read_back(&head, &[])).0);
        for (nth, both) in rates.iter().enumerate() {
            let facts = Facts { client_id: Some(format!("job{nth}-12").as_str().into()), ..Facts::default() };
            let terms = policy[policy.classify( &facts)].terms;
            for (direction, typical) in Direction::BOTH.into_iter().zip(*both).filter(|(_, rate)| *rate > 110_000) {
                let times = terms.limit[direction].unwrap().0 as f64 / (2 * typical) as f64;
                prop_assert!((1.5..=2.0).contains(&times), "{times}");
                prop_assert!((100_000..=typical).contains(&terms.reservation[direction].0));
            }
        }
    }
}

#[test]
fn a_rare_job_gets_a_limit_for_its_work_and_no_reservation() {
    let mut survey = Survey::default();
    for second in 0..1000 {
        let rate = |rate| PerDirection { produce: Rate(0), fetch: Rate(rate) };
        let job = (Tenant::User("nightly".into()), rate(if second < 5 { 30_000_000 } else { 300 }));
        survey.add(vec![job, (Tenant::User("small".into()), rate(20_000))]);
    }
    let (classes, left_out) = survey.classes(&policy("[]"));
    assert_eq!((classes.len(), left_out, classes[0].reservation), (1, 1, PerDirection::default()));
    assert_eq!(classes[0].limit, PerDirection { produce: None, fetch: Some(Rate(60_000_000)) });
}

#[test]
fn connection_rates_are_carried_over_where_no_default_is_in_their_way() {
    let text = "Quota configs for ip '10.0.0.1' are connection_creation_rate=5.0
        Quota configs for the default ip are connection_creation_rate=50.0
        Quota configs for user-principal 'a' are producer_byte_rate=1024.0\n";
    let gates = |text: &str| {
        let classes = import(&crate::kafka::described_quotas(text).unwrap().0).unwrap().classes;
        let entrances =
            Engine::new(Arc::new(read_back("capacity: 1 Gbit/s", &classes))).plan().entrances;
        let gates = entrances.iter().flat_map(|one| {
            one.gates.iter().map(|gate| format!("{} {} {}", one.source, gate.rate, gate.by_source))
        });
        gates.collect::<Vec<_>>()
    };
    assert_eq!(gates(text), ["0.0.0.0/0 50/s true", "10.0.0.1/32 5/s false", "::/0 50/s true"]);
    assert_eq!(
        gates(&format!(
            "{text}Quota configs for the default client-id are producer_byte_rate=1024.0\n"
        )),
        [""; 0]
    );
}
