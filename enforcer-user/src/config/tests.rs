use proptest::prelude::*;

use super::parse;
use crate::model::{Direction, Policy, Rate};

const HEAD: &str = "interface: eth0\ncapacity: 400 Mbit/s\nlisteners: [9092]\nlog_dirs: /k\n";

fn policy(classes: &str) -> Policy {
    parse(&format!("{HEAD}{classes}")).unwrap().policy
}

#[test]
fn every_level_gets_a_default_and_a_parent_its_childrens_reservations() {
    let policy = policy(
        "classes:
  - { name: default, weight: 3 }
  - name: pay
    classes:
      - { name: a, match: { topic: a }, reservation: { produce: 2 MB/s } }
      - { name: b, match: { group: b }, reservation: 1 MB/s }",
    );
    let paths: Vec<_> = policy.classes.iter().map(|class| class.path.as_str()).collect();
    assert_eq!(paths[5..], ["pay", "pay/a", "pay/b", "pay/default", "default"]);
    let pay = &policy.classes[5].terms.reservation;
    assert_eq!((pay.produce, pay.fetch), (Rate(3_000_000), Rate(1_000_000)));
    assert_eq!(policy[policy.default_class()].terms.weight, 3);
}

#[test]
fn a_percentage_is_of_the_parents_setting_or_of_the_usable_capacity() {
    let policy = policy(
        "system: { host: { reservation: 1 MB/s } }
classes:
  - name: a
    reservation: 50%
    classes:
      - name: b
        reservation: 10 %
        limit: 50%
        classes: [{ name: c, match: { topic: c }, limit: 50%, soft_limit: 25%, each: { limit: 10% } }]",
    );
    let (usable, [a, b, c]) =
        (policy.usable(Direction::Fetch), [5, 6, 7].map(|at| &policy.classes[at]));
    assert_eq!(usable.to_string(), "45.36 MB/s");
    let rates = [
        a.terms.reservation.fetch,
        b.terms.reservation.fetch,
        b.terms.limit.fetch.unwrap(),
        c.terms.limit.fetch.unwrap(),
        c.terms.soft_limit.fetch.unwrap(),
        c.each.as_ref().unwrap().limit.fetch.unwrap(),
    ];
    assert_eq!(
        rates.map(|rate| (usable.0 as f64 / rate.0 as f64).round()),
        [2.0, 20.0, 2.0, 4.0, 8.0, 40.0]
    );
}

#[test]
fn the_top_default_is_divided_by_application_unless_written_otherwise() {
    let by = |classes: &str| {
        let policy = policy(&format!("classes: {classes}"));
        let each = policy[*policy.top.last().unwrap()].each.iter().flat_map(|each| &each.by);
        each.map(ToString::to_string).collect::<Vec<_>>().join(" ")
    };
    assert_eq!([by("[]"), by("{ name: default, weight: 2 }")], ["application"; 2]);
    assert_eq!(by("{ name: default, each: [user, client_id] }"), "user client_id");
    assert_eq!(by("{ name: default, each: { by: topic, limit: 1 MB/s } }"), "topic");
    assert_eq!(by("{ name: default, each: none }"), "");
    assert_eq!(by("{ name: default, classes: { name: a, match: { topic: a } } }"), "");
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let clean = format!(
        "{HEAD}classes:\n  - name: a\n    match: {{ client_id: '7' }}\n    weight: 2\n    limit: 5 MB/s\n"
    );
    let merged = format!(
        "{HEAD}classes:\n  - <<: {{ <<: {{ weight: 2 }}, limit: 5 MB/s }}\n    name: a\n    match: [{{ client_id: ['7'] }}]\n"
    );
    let read = |text: &str| {
        format!("{:?}", parse(text).map(|config| (config.policy, config.warnings)).unwrap())
    };
    let expected = read(&clean);
    for variant in [
        format!("\u{feff}{clean}"),
        format!("---\n{clean}...\n"),
        clean.replace('\n', "\r\n"),
        clean.replace("weight: 2", "weight: \"2\""),
        clean.replace("'7'", "7"),
        clean.replace("5 MB/s", "5MB/s"),
        clean.replace("5 MB/s", "{ in: 5000000, fetch: 40 Mbps }"),
        clean.replace("[9092]", "[{ port: '9092', role: client, tls: false }]"),
        merged,
    ] {
        assert_eq!(read(&variant), expected, "{variant}");
    }
}

#[test]
fn errors_give_the_line_the_cause_and_the_fix() {
    let class = |body: &str| {
        format!("{HEAD}classes:\n  - name: a\n    match: {{ topic: t }}\n    {body}\n")
    };
    let in_cluster =
        |body: &str| class(&format!("scope: cluster\n    {body}\nkafka: {{ bootstrap: k:1 }}"));
    let rule = |rule: &str| format!("{HEAD}classes:\n  - name: a\n    match:\n      {rule}\n");
    let nested = "{ name: n, match: { topic: t }, classes: [".repeat(6) + &"]}".repeat(6);
    for (text, expected) in [
        (class("limt: 1 MB/s"), "line 8: unknown key `limt`: did you mean `limit`?"),
        (class("colour: red"), "line 8: unknown key `colour`: the keys here are name, match,"),
        (class("weight: 1\n    weight: 2"), "the key `weight` is given a second time at line 9"),
        (
            class("request_rate: 5 MB/s"),
            "line 8: `request_rate`: \"5 MB/s\" is not a number in a time",
        ),
        (class("request_rate: 30/min"), "line 8: the least `request_rate` is 1/s"),
        (class("connection_rate: 5/s"), "only with a rule of just `source` and `listener`"),
        (class("each: { by: user, connection_rate: 5/s }"), "line 8: a connection has no name"),
        (class("warm_up: 30"), "line 8: `warm_up`: \"30\" is not a time"),
        (class("over_limit: drop"), "line 8: `over_limit` cannot be"),
        (
            format!("{HEAD}protect: {{ disk_free: {{ slow: 85%, stop: 95% }} }}"),
            "line 5: these are of free space",
        ),
        (
            format!("{HEAD}protect: {{ disk_free: {{ slow: 15, stop: 5 }} }}"),
            "a percentage or bytes",
        ),
        (HEAD.replace("400 Mbit/s", "auto"), "line 2: `capacity` is `auto`, but no driver"),
        (class("weight: 0"), "line 8: `weight`: expected a whole number from 1 to 1000"),
        (class("limit:"), "line 8: `limit`: it has no value"),
        (class("limit: 10M"), "line 8: `limit`: `10 M` could mean bytes or bits"),
        (class("limit: 10"), "line 8: the produce limit of `a`, 10 B/s, is below the least"),
        (
            class("limit: 1 MB/s\n    reservation: 2 MB/s"),
            "line 8: the produce limit of `a`, 1 MB/s, is below its reservation, 2 MB/s: raise",
        ),
        (
            class("reservation: { fetch: 50 MB/s }"),
            "line 5: the fetch reservations add up to 50 MB/s, but only 46.13 MB/s",
        ),
        (
            class("reservation: 1 MB/s\n    classes: { name: default, reservation: 2 MB/s }"),
            "line 8: the classes in `a` reserve 2 MB/s",
        ),
        (
            class("each: users"),
            "line 8: a class cannot be divided by \"users\": use application, user",
        ),
        (class("each: user\n    classes: { name: default }"), "line 8: `a` is already divided"),
        (class("each: { by: user, limit: 5 }"), "line 8: the produce limit of each copy of `a`"),
        (class("burst: 1 MB"), "line 8: `burst` is how far `a` may run ahead of its `limit`"),
        (class("burst: 1 MB/s"), "line 8: `burst`: \"1 MB/s\" is not an amount of bytes"),
        (class("burst: 1 MB\n    limit: 1 kB/s"), "write at most 60 kB"),
        (
            class("soft_limit: 2 MB/s\n    limit: 1 MB/s"),
            "line 8: the produce soft_limit of `a`, 2 MB/s, is above",
        ),
        (class("priority: high"), "line 8: `priority`: expected a whole number from -100 to 100"),
        (
            class("classes: { name: default, reservation: 5% }"),
            "reservation of `a`, which states none",
        ),
        (
            format!("{HEAD}system: {{ control: {{ limit: 1 MB/s }} }}"),
            "line 5: `system/control` is served before",
        ),
        (
            format!("{HEAD}system: {{ host: {{ reservation: 0 }} }}"),
            "`system/host` could be cut off",
        ),
        (format!("{HEAD}system: {{ replication: {{}} }}"), "no listener has `role: replication`"),
        (class("scope: cluster"), "line 8: the daemons split such rates through the cluster"),
        (class("scope: rack"), "line 8: `scope` cannot be \"rack\""),
        (in_cluster("limit: 50%"), "line 9: this is a percentage of a rate with another `scope`"),
        (
            in_cluster("classes: { name: default, scope: broker, reservation: 1 MB/s }"),
            "line 9: `a/default` cannot reserve on each broker what `a` has",
        ),
        (
            class("reservation: { produce: 16 MB/s }\nreplication_factor: 3"),
            "add up to 16 MB/s and the copies of what is produced to 32 MB/s, but only 46.13 MB/s",
        ),
        (
            in_cluster("weight: 1").replace("bootstrap", "usage_topic: a b, bootstrap"),
            "line 10: \"a b\" cannot be a topic's name",
        ),
        (format!("{HEAD}peers: [10.0.0.1:9092]"), "line 5: \"10.0.0.1:9092\" is not an address"),
        (
            class("weight: 1\n  - { name: a, match: { topic: u } }"),
            "line 9: rename the class \"a\": a sibling",
        ),
        (class("weight: 1\n  - name: b"), "line 9: nothing can reach `b`"),
        (class("weight: 1\n\t- name: b"), "line 9: YAML does not allow tabs"),
        (rule("topics: t"), "line 8: unknown key `topics`: did you mean `topic`?"),
        (rule("partition: 7-3"), "line 8: \"7-3\" is not a partition's number"),
        (rule("lag_above: 10 s"), "line 8: \"10 s\" is not a lag"),
        (rule("direction: up"), "line 8: \"up\" is not a direction"),
        (rule("not:\n        topic: []"), "line 9: `topic` has no value"),
        (
            rule("{ destination: 10.0.0.1, topic: t }"),
            "line 8: `destination` matches the host's own",
        ),
        (
            format!("{HEAD}kafka: {{ bootstrap: localhost }}"),
            "line 5: \"localhost\" is not a host and a port",
        ),
        (rule("topic:"), "line 8: `topic` has no value"),
        (rule("topic: 1.10"), "line 8: YAML reads this name as 1.1: put it in quotes"),
        (rule("user: +15551234"), "line 8: YAML reads this name as 15551234"),
        (rule("topic: a,b"), "line 8: no topic can match \"a,b\""),
        (rule("topic: *-dlq"), "in single quotes"),
        (rule("- topic: a\n        source: nope"), "line 9: \"nope\" is not an address"),
        (
            rule("not: { destination: 10.0.0.0/8 }"),
            "line 8: no Kafka connection has a `destination`",
        ),
        (
            class("reservation: 30"),
            "line 8: the produce reservation of `a`, 30 B/s, is below the least",
        ),
        (rule("topic: 'a['"), "line 8: error parsing glob"),
        (rule("source: 10.0.0.0/33"), "line 8: \"10.0.0.0/33\" is not an address"),
        (rule("- topic: t\n      - listener: 9093"), "line 9: port 9093 is not among `listeners`"),
        (format!("{HEAD}classes: [{nested}]"), "classes nest at most 5 deep"),
        (format!("{HEAD}mode: watch"), "line 5: `mode` cannot be \"watch\""),
        (HEAD.replace("400 Mbit/s", "400"), "line 2: a capacity of 400 B/s is below the least"),
        (HEAD.replace("[9092]", "[9092, 9092]"), "line 3: port 9092 is listed twice"),
        (String::new(), "`interface` is missing"),
    ] {
        let error = parse(&text).unwrap_err();
        assert!(error.contains(expected), "{text}\n{error}");
    }
}

#[test]
fn a_connection_rate_needs_a_syn_that_reaches_it() {
    let office = "{ name: b, match: { source: 10.8.0.0/16 }, connection_rate: 5/s }";
    let default = "{ name: default, each: { by: source, connection_rate: 5/s } }";
    let parent =
        "{ name: b, connection_rate: 5/s, classes: { name: c, match: { listener: 9092 } } }";
    for (earlier, class, is_reached) in [
        ("{ not: { user: '*' } }", office, false),
        ("{ not: { user: '*' } }", default, false),
        ("{ not: { source: 10.9.0.0/16 } }", office, false),
        ("{ source: 10.0.0.0/8 }", office, false),
        ("{ listener: 9092 }", parent, false),
        ("{ not: { source: 10.0.0.0/8 } }", office, true),
        ("{ source: 10.8.1.0/24 }", office, true),
        ("{ user: '*' }", default, true),
        ("{ source: 0.0.0.0/0 }", parent, true),
    ] {
        let text = format!("{HEAD}classes: [{{ name: a, match: {earlier} }}, {class}]");
        let error = parse(&text).err();
        assert_eq!(error.is_none(), is_reached, "{text}\n{error:?}");
        assert!(error.is_none_or(|error| error.contains("would never hold")), "{text}");
    }
}

#[test]
fn files_that_would_take_long_are_refused() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        bomb += &format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(10));
    }
    assert!(parse(&bomb).unwrap_err().contains("limit exceeded"));
    assert!(parse(&"[".repeat(1 << 20)).unwrap_err().contains("brackets"));
}

#[test]
fn warnings_point_out_shadowed_rules_and_regexes() {
    let warnings =
        |classes: &str| parse(&format!("{HEAD}classes: {classes}")).unwrap().warnings.join("\n");
    let two = |first: &str, second: &str| {
        warnings(&format!("[{{ name: a, match: {first} }}, {{ name: b, match: {second} }}]"))
    };
    assert!(
        two("{ topic: 'o*' }", "{ topic: 'orders*', group: g }")
            .starts_with("`b`: the rule topic=orders* and")
    );
    assert!(two("{ source: 10.0.0.0/8 }", "{ source: '::ffff:10.1.2.3' }").contains("shadowed"));
    assert!(two("{ topic: 'orders.*' }", "{ group: g }").contains("regular expression"));
    assert!(
        two("{ group: 'a,b' }", "{ topic: 'x{,-dlq}' }")
            .ends_with("is one name: write several as a list, such as [a, b]")
    );
    assert!(
        two("{ group: g, direction: produce }", "{ topic: t }").contains("producers have no lag")
    );
    assert_eq!(two("{ topic: 'orders*', group: g }", "{ topic: 'o*' }"), "");
}

#[test]
fn warnings_say_which_rules_tls_defeats() {
    let warnings = |listeners: &str, rule: &str| {
        let text =
            format!("{}classes: {{ name: a, match: {rule} }}", HEAD.replace("9092", listeners));
        parse(&text).unwrap().warnings.join("\n")
    };
    let both = "9092, { port: 9094, tls: true }";
    assert!(warnings(both, "{ user: etl }").contains("user=etl cannot match on port 9094"));
    assert!(warnings(both, "{ not: { user: etl } }").contains("`not` excludes nothing"));
    assert!(warnings("9092", "{ sni: a }").contains("only a listener with `tls: true`"));
    assert_eq!(warnings(both, "{ user: etl } }\nbroker_user: kafka\n#"), "");
    assert_eq!(warnings(both, "[{ user: etl, listener: 9092 }, { sni: a, source: 10.0.0.1 }]"), "");
}

proptest! {
    #![proptest_config(crate::seeded(512))]

    #[test]
    fn damaged_files_never_panic(edits in prop::collection::vec((any::<prop::sample::Index>(), "[\\PC\n]{0,3}"), 1..4)) {
        let mut text: Vec<char> = include_str!("../../../configs/example.yaml").chars().collect();
        for (at, insert) in edits {
            let at = at.index(text.len());
            text.splice(at..=at, insert.chars());
        }
        if let Err(error) = parse(&String::from_iter(text)) {
            prop_assert!(!error.is_empty());
        }
    }
}
