//! The frame parser against an independent encoder, on the host and in the kernel.

mod in_kernel;

use anyhow::Result;
use enforcer_ebpf::maps::Trouble;
use enforcer_lab::parsing::messages::{self, Topic, fetch, login, metadata, produce};
use enforcer_lab::parsing::on_host;
use enforcer_lab::parsing::script::Script;
use in_kernel::{Kernel, MAX_PAYLOAD};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn two_topics() -> [Topic; 2] {
    [Topic::new("orders", &[3, 200]), Topic::new("a.longer_topic-name", &[0, 17])]
}

#[test]
fn the_programs_stay_well_inside_the_verifiers_limit() -> Result<()> {
    let kernel = Kernel::load()?;
    for name in ["ke_ingress", "ke_egress"] {
        let verified = kernel.programs.get(name)?.info()?.verified_instruction_count().unwrap();
        println!("{name}: {verified} instructions verified");
        assert!((1..100_000).contains(&verified));
    }
    Ok(())
}

#[test]
fn every_version_reads_the_same_wherever_it_is_cut() -> Result<()> {
    let mut kernel = Kernel::load()?;
    for (name, exchange) in messages::all(&two_topics()) {
        let cuts = (1..=exchange.request.len().max(exchange.response.len()))
            .map(|first| (first, MAX_PAYLOAD));
        for (first, rest) in cuts.chain([(1, 1)]) {
            let mut script = Script::new(true);
            // What follows shows that the frame's end was found.
            script.play(&exchange, first, rest).play(
                &produce(9, 900, &[Topic::new("next", &[5])]),
                9,
                MAX_PAYLOAD,
            );
            assert_eq!(
                on_host::run(&script),
                (script.expected.clone(), vec![]),
                "{name}, cut at {first}"
            );
            assert_eq!(kernel.run(&script)?, script.expected, "{name}, cut at {first}");
        }
    }
    Ok(())
}

#[test]
fn long_names_many_topics_and_many_partitions() -> Result<()> {
    let mut kernel = Kernel::load()?;
    let many_topics: Vec<_> =
        (0..200).map(|n| Topic::new(&format!("{n:x>249}"), &[10 + n])).collect();
    let partitions: Vec<_> = (0..1000).map(|n| n % 50).collect();
    let many_partitions = [Topic::new("wide", &partitions), Topic::new("after", &[7])];
    for topics in [&many_topics[..], &many_partitions] {
        for exchange in [
            produce(12, 1, topics),
            produce(13, 1, topics),
            fetch(11, 1, topics),
            fetch(18, 1, topics),
            metadata(13, 1, topics),
        ] {
            let script = |size| Script::new(true).play(&exchange, size, size).clone();
            assert_eq!(on_host::run(&script(65_000)), (exchange.learnt.clone(), vec![]));
            assert_eq!(kernel.run(&script(1448))?, exchange.learnt);
        }
    }
    Ok(())
}

#[test]
fn an_unknown_version_is_counted_and_keeps_its_client_id() {
    let mut exchange = produce(13, 1, &two_topics());
    exchange.request[7] = 30;
    exchange.learnt.retain(|line, _| line.starts_with("client"));
    let script = Script::new(true)
        .play(&exchange, 99, 99)
        .play(&fetch(12, 2, &two_topics()), 99, 99)
        .clone();
    assert_eq!(on_host::run(&script), (script.expected.clone(), vec![Trouble::UnknownVersion]));
}

#[test]
fn a_saturated_producer_is_picked_up_mid_stream() -> Result<()> {
    let mut kernel = Kernel::load()?;
    let exchanges: Vec<_> =
        (1..12).map(|n| produce(12, n, &[Topic::new("bulk", &[4000])])).collect();
    let stream: Vec<_> = exchanges.iter().flat_map(|exchange| exchange.request.clone()).collect();
    for missed in (20..4000).step_by(97) {
        // Frames start anywhere in a packet, and each is answered while the next is under way.
        let mut script = Script::new(false);
        for (stretch, exchange) in
            stream[missed..].chunks(exchanges[0].request.len()).zip(&exchanges)
        {
            script.send(true, stretch, 1448, 1448).send(false, &exchange.response, 99, 99);
        }
        for learnt in [on_host::run(&script).0, kernel.run(&script)?] {
            assert_eq!(
                Vec::from_iter(learnt.keys()),
                ["client some-client-7", "produce bulk 0"],
                "{missed}"
            );
        }
    }
    Ok(())
}

#[test]
fn records_that_hold_frames_are_not_read() -> Result<()> {
    let decoy = produce(12, 2, &[Topic::new("decoy", &[50])]).request;
    let mut exchange = produce(12, 1, &[Topic::new("real", &[10 * decoy.len()])]);
    let records = exchange.request.iter().position(|byte| *byte == 0xa5).unwrap();
    exchange.request[records..][..10 * decoy.len()].copy_from_slice(&decoy.repeat(10));
    // Each decoy is a packet of its own.
    let script = Script::new(true).play(&exchange, records, decoy.len()).clone();
    assert_eq!(Kernel::load()?.run(&script)?, script.expected);
    Ok(())
}

#[test]
fn padding_cannot_hide_a_topic() {
    let mut exchange = produce(12, 1, &two_topics());
    // The header's count of tags, which follows the client id, becomes 32,000 empty ones.
    let at = 14 + messages::CLIENT.len();
    let body =
        [&exchange.request[4..at], &[0x80, 0xfa, 0x01], &[0; 64_000], &exchange.request[at + 1..]]
            .concat();
    exchange.request = enforcer_lab::wire::frame(&body);
    let script = Script::new(true).play(&exchange, 65_000, 65_000).clone();
    assert_eq!(on_host::run(&script), (script.expected.clone(), vec![]));
}

#[test]
fn a_repeated_correlation_id_cannot_name_a_topic() {
    let (honest, forged) = (fetch(12, 5, &two_topics()), metadata(12, 5, &two_topics()));
    let mut script = Script::new(true);
    script.send(true, &honest.request, 999, 999).send(true, &forged.request, 999, 999).send(
        false,
        &forged.response,
        999,
        999,
    );
    assert!(!on_host::run(&script).0.keys().any(|line| line.starts_with("name")));
}

#[test]
fn a_user_counts_once_the_broker_has_accepted_it() -> Result<()> {
    const FAILED: i16 = 58;
    let mut kernel = Kernel::load()?;
    for (mechanism, tokens, user) in [
        ("PLAIN", &[("\0etl\0secret", 0)][..], Some("etl")),
        ("PLAIN", &[("etl\0etl\0secret", 0)], Some("etl")),
        ("PLAIN", &[("\0pay\0guess", FAILED)], None),
        ("SCRAM-SHA-256", &[("n,,n=etl,r=abc", 0), ("c=biws,r=abc,p=proof", 0)], Some("etl")),
        (
            "SCRAM-SHA-512",
            &[("n,a=etl,m=pay,n=etl,r=abc", 0), ("c=biws,r=abc,p=proof", 0)],
            Some("etl"),
        ),
        ("SCRAM-SHA-256", &[("n,,n=pay,r=abc", 0)], None),
        ("SCRAM-SHA-256", &[("n,,n=pay,r=abc", 0), ("c=biws,r=abc,p=guess", FAILED)], None),
        ("OAUTHBEARER", &[("n,,\x01auth=Bearer secret\x01\x01", 0)], None),
    ] {
        for (version, first) in
            (-1..=2).flat_map(|version| (1..60).map(move |first| (version, first)))
        {
            let mut script = Script::new(true);
            for exchange in login(version, mechanism, tokens) {
                script.play(&exchange, first, MAX_PAYLOAD);
            }
            if let Some(user) = user {
                script.play(&produce(12, 9, &two_topics()).with(&format!("user {user}")), 999, 999);
            }
            assert_eq!(
                on_host::run(&script).0,
                script.expected,
                "{tokens:?} in version {version}, cut at {first}"
            );
            assert_eq!(
                kernel.run(&script)?,
                script.expected,
                "{tokens:?} in version {version}, cut at {first}"
            );
        }
    }
    Ok(())
}

#[test]
fn the_server_name_is_read_wherever_the_hello_is_cut() -> Result<()> {
    let sized = |body: &[u8]| [&(body.len() as u16).to_be_bytes(), body].concat();
    let name = [&[0, 0][..], &sized(&sized(&[&[0][..], &sized(b"a.test")].concat()))].concat();
    let other = [&[0xfa, 0xfa][..], &sized(&[0; 300])].concat();
    let mut kernel = Kernel::load()?;
    for (extensions, expected) in
        [([other.clone(), name].concat(), &["sni a.test"][..]), (other, &[])]
    {
        let hello =
            [&[3, 3][..], &[7; 32], &[2, 9, 9], &sized(&[0x13, 1]), &[1, 0], &sized(&extensions)]
                .concat();
        let record = [&[22, 3, 1][..], &sized(&[&[1, 0][..], &sized(&hello)].concat())].concat();
        for first in 1..record.len() {
            let mut script = Script::new(true);
            script.is_tls = true;
            // What follows is encrypted, however much it looks like Kafka.
            let after = produce(12, 1, &two_topics()).request;
            script
                .send(true, &[&record[..], &after].concat(), first, MAX_PAYLOAD)
                .send(true, &after, 999, 999);
            assert_eq!(on_host::run(&script).1, []);
            for learnt in [on_host::run(&script).0, kernel.run(&script)?] {
                assert_eq!(Vec::from_iter(learnt.keys()), expected, "cut at {first}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_port_that_is_used_again_starts_afresh() -> Result<()> {
    let mut kernel = Kernel::load()?;
    let mut first = Script::new(true);
    for exchange in login(2, "PLAIN", &[("\0pay\0secret", 0)]) {
        first.play(&exchange, 999, 999);
    }
    // It ends in the middle of a frame.
    first.send(true, &produce(12, 3, &two_topics()).request[..50], 999, 999);
    assert!(kernel.run(&first)?.contains_key("user pay"));
    kernel.connections -= 1;
    let second = Script::new(true).play(&fetch(12, 1, &two_topics()), 999, 999).clone();
    assert_eq!(kernel.run(&second)?, second.expected);
    Ok(())
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_stream_is_found_again_after_loss_and_reordering(
        size in 200..3000usize,
        faults in prop::collection::vec((any::<prop::sample::Index>(), 0..3u8, 1..6usize), 1..6),
    ) {
        let mut script = Script::new(true);
        for n in 0..8 {
            script.play(&produce(12, 2 * n, &two_topics()), size, size).play(&fetch(12, 2 * n + 1, &[Topic::new("t", &[5000])]), size, size);
        }
        for (at, fault, distance) in faults {
            let at = at.index(script.packets.len());
            let packet = if fault == 0 { script.packets[at].clone() } else { script.packets.remove(at) };
            if fault < 2 {
                script.packets.insert((at + distance).min(script.packets.len()), packet);
            }
        }
        let last = [Topic::new("last", &[900])];
        for n in 20..26 {
            script.play(&produce(12, 2 * n, &last), size, size).play(&fetch(12, 2 * n + 1, &last), size, size);
        }
        let (learnt, _) = on_host::run(&script);
        prop_assert!(learnt.iter().all(|(line, bytes)| script.expected.get(line).is_some_and(|most| bytes <= most)), "{learnt:?}");
        prop_assert!(learnt["produce last 0"] >= 2700 && learnt["fetch last 0"] >= 2700, "{learnt:?}");
    }

    #[test]
    fn a_damaged_frame_does_not_cost_the_next(
        which in any::<prop::sample::Index>(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..8),
        size in 1..400usize,
    ) {
        static ALL: std::sync::LazyLock<Vec<(String, messages::Exchange)>> = std::sync::LazyLock::new(|| messages::all(&two_topics()));
        let mut exchange = which.get(&ALL).1.clone();
        for (at, byte) in damage {
            for body in [&mut exchange.request[12..], &mut exchange.response[8..]] {
                body[at.index(body.len())] = byte;
            }
        }
        let script = Script::new(true).play(&exchange, size, size).play(&fetch(12, 900, &[Topic::new("next", &[5])]), size, size).clone();
        prop_assert_eq!(on_host::run(&script).0.get("fetch next 0").copied(), Some(5));
    }
}
