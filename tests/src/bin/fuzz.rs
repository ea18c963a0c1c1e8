//! libFuzzer's target for each decoder of ours. `FUZZ_TARGET` chooses one, and a corpus that is
//! empty gets seeds first.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use enforcer_ebpf::packet::{self, Kind, Segment};
use enforcer_lab::parsing::messages::{self, Exchange, Topic};
use enforcer_lab::parsing::on_host;
use enforcer_lab::parsing::script::Script;
use enforcer_user::engine::{self, Engine};
use enforcer_user::{agent, config, kafka};

struct Target {
    name: &'static str,
    run: fn(&[u8]),
    seeds: fn() -> Vec<Vec<u8>>,
}

const TARGETS: [Target; 7] = [
    Target { name: "frames", run: frames, seeds: conversations },
    Target {
        name: "packets",
        run: packets,
        seeds: || vec![vec![8, 0], vec![0x86, 0xdd], vec![0x81, 0]],
    },
    Target {
        name: "config",
        run: configuration,
        seeds: || vec![include_bytes!("../../../configs/example.yaml").into()],
    },
    Target {
        name: "assignments",
        run: assignments,
        seeds: || vec![b"\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x07".into()],
    },
    Target {
        name: "reports",
        run: |input| drop(agent::wire::report(input)),
        seeds: || vec![[&[0; 9][..], b"\0\x15::1:9093-::2:5000-0-1", &[0; 57]].concat()],
    },
    Target {
        name: "bulletins",
        run: bulletins,
        seeds: || {
            vec![
                [&b"KE\x01\x06\x01\x01"[..], &[1; 30]].concat(),
                vec![0; 11].into_iter().chain([60; 61]).collect(),
            ]
        },
    },
    Target {
        name: "texts",
        run: texts,
        seeds: || {
            vec![
                b"M required a=\"b\\\"\" c=d;".into(),
                b"version: 0\ntopic_id: AAECAwQFBgcICQoLDA0ODw".into(),
            ]
        },
    },
];

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").expect("run this through `cargo xtask fuzz`");
    TARGETS.iter().find(|target| target.name == name).expect("there is no such target")
});

libfuzzer_sys::fuzz_target!(init: seed(), |input: &[u8]| (TARGET.run)(input));

/// The corpus is the last argument.
fn seed() {
    let corpus = std::env::args().next_back().unwrap_or_default();
    if std::fs::read_dir(&corpus).is_ok_and(|mut entries| entries.next().is_none()) {
        for (nth, seed) in (TARGET.seeds)().iter().enumerate() {
            std::fs::write(Path::new(&corpus).join(nth.to_string()), seed)
                .expect("the corpus takes a file");
        }
    }
}

const INCOMING: u8 = 1;
const LOST: u8 = 2;
const REPEATED: u8 = 4;

/// One byte for how the connection is met, and then packets: flags, length and payload.
fn frames(input: &[u8]) {
    let Some((how, mut rest)) = input.split_first() else { return };
    let mut script = Script::new(how & 1 != 0);
    script.is_tls = how & 6 == 6;
    while let [flags, len, after @ ..] = rest {
        let payload;
        (payload, rest) = after.split_at(after.len().min(usize::from(*len) + 1));
        script.send(flags & INCOMING != 0, payload, payload.len(), 1);
        if flags & LOST != 0 {
            script.packets.pop();
        } else if flags & REPEATED != 0 {
            script
                .packets
                .extend(script.packets.iter().rev().nth(usize::from(flags >> 6)).cloned());
        }
    }
    let (learnt, _) = on_host::run(&script);
    assert!(
        learnt.keys().all(|line| !line.starts_with("user ") || script.from_start),
        "a user needs a login"
    );
    assert!(!script.is_tls || learnt.keys().all(|line| line.starts_with("sni ")), "{learnt:?}");
}

fn conversations() -> Vec<Vec<u8>> {
    let encode = |how: u8, exchanges: &[Exchange]| {
        let frames =
            exchanges.iter().flat_map(|one| [(INCOMING, &one.request), (0, &one.response)]);
        let packets = frames.flat_map(|(flags, frame)| {
            frame.chunks(256).map(move |part| [&[flags, (part.len() - 1) as u8], part].concat())
        });
        [how].into_iter().chain(packets.flatten()).collect::<Vec<_>>()
    };
    let topics = [Topic::new("orders", &[3, 20])];
    let mut seeds: Vec<_> =
        messages::all(&topics).into_iter().map(|(_, one)| encode(1, &[one])).collect();
    seeds
        .push(encode(0, &[1, 2, 3].map(|correlation| messages::produce(12, correlation, &topics))));
    seeds.push(encode(0, &[1, 2, 3].map(|correlation| messages::fetch(12, correlation, &topics))));
    seeds.push(encode(1, &messages::login(1, "PLAIN", &[("\0etl\0secret", 0)])));
    seeds.push(encode(
        1,
        &messages::login(1, "SCRAM-SHA-256", &[("n,,n=etl,r=x", 0), ("c=biws", 0)]),
    ));
    let hello = [
        &b"\x16\x03\x01\0\x3d\x01\0\0\x39\x03\x03"[..],
        &[0; 33],
        b"\0\x02\x13\x01\x01\0\0\x0e\0\0\0\x0a\0\x08\0\0\x05kafka",
    ];
    seeds.push([&[7, INCOMING, 255][..], &hello.concat()].concat());
    seeds
}

fn packets(input: &[u8]) {
    let Some((ethertype, after)) = input.split_first_chunk() else { return };
    let (frame, mut segment) = ([&[0; 14], after].concat(), Segment::default());
    if packet::dissect::<true>(
        &frame[..],
        u16::from_be_bytes(*ethertype),
        frame.len() as u32,
        &mut segment,
    ) == Kind::Tcp
    {
        assert!(
            segment.header + 20 <= segment.offset
                && (segment.offset + segment.len) as usize <= frame.len()
        );
        assert!(packet::window_scale(&frame[..], &segment).shift().is_none_or(|scale| scale <= 14));
    }
}

/// A file that is accepted must also be one that can be planned.
fn configuration(input: &[u8]) {
    let Ok(Ok(config)) = str::from_utf8(input).map(config::parse) else { return };
    let forecast = engine::forecast(&config.policy, config.warnings);
    let top = forecast.classes.iter().filter(|class| !class.path.contains('/'));
    assert!(
        top.map(|class| class.directions.fetch.all_busy.0).sum::<u64>()
            <= forecast.link.fetch.usable.0
    );
    Engine::new(config.policy.into()).plan();
}

fn assignments(input: &[u8]) {
    let assigned = kafka::classic_assignment(input.to_vec().into()).unwrap_or_default();
    assert!(assigned.len() <= input.len() / 4);
}

/// The usage topic's batches, and its records.
fn bulletins(input: &[u8]) {
    assert!(kafka::partition::entries(input.to_vec().into()).count() <= input.len());
    if let Some(bulletin) = kafka::bulletins::decode(input) {
        assert_eq!(kafka::bulletins::decode(&kafka::bulletins::encode(&bulletin)), Some(bulletin));
    }
}

/// JAAS options, `partition.metadata`, and described quotas.
fn texts(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    assert!(kafka::jaas_options(&text).len() <= text.matches('=').count());
    if let Ok(Ok(import)) =
        kafka::described_quotas(&text).map(|(quotas, _)| engine::import(&quotas))
    {
        let classes = config::write_classes(&import.classes).unwrap();
        assert!(!classes.contains(|c: char| c.is_control() && c != '\n'));
    }
    assert!(kafka::log_dirs::id_in(&text).is_none_or(|id| text.contains(&id.to_string())));
}
