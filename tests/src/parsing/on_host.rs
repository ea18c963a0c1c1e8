//! The parser as ordinary code.

use std::cell::RefCell;
use std::collections::HashMap;

use bytemuck::Zeroable;
use enforcer_ebpf::flow::Handshake;
use enforcer_ebpf::kafka::{CHUNK, Conversation, Host, PEEK, Reader};
use enforcer_ebpf::maps::{Activity, Amount, Name, NameHash, Sighting, Trouble};
use enforcer_ebpf::meter::Bucket;
use enforcer_ebpf::packet::{Bytes, Segment};
use uuid::Uuid;

use super::messages::Learnt;
use super::script::{FIRST_SEQ, Script};

#[derive(Default)]
struct Recorder {
    payload: Vec<u8>,
    /// The same, and then what no field may take in.
    padded: Vec<u8>,
    names: RefCell<HashMap<NameHash, String>>,
    learnt: RefCell<Learnt>,
    troubles: RefCell<Vec<Trouble>>,
}

impl Bytes for Recorder {
    fn read(&self, offset: u32, into: &mut [u8]) -> bool {
        Bytes::read(&self.payload[..], offset, into)
    }
}

impl Host for Recorder {
    fn repeat(times: u32, mut turn: impl FnMut() -> bool) {
        (0..times).all(|_| turn());
    }

    fn peek(&self, offset: u32, len: u32) -> Option<&[[u8; 8]; PEEK / 8]> {
        assert!((offset + len) as usize <= self.payload.len());
        self.padded[offset as usize..].as_chunks().0.first_chunk()
    }

    fn chunk(&self, offset: u32) -> Option<&[u8; CHUNK]> {
        self.padded[offset as usize..].first_chunk()
    }

    fn seed(&self) -> u64 {
        7
    }

    fn may_search(&self, _: &mut Bucket, _: u32) -> bool {
        true
    }

    fn knows_name(&self, hash: NameHash) -> bool {
        self.names.borrow().contains_key(&hash)
    }

    fn learn_name(&self, hash: NameHash, name: &Name) {
        self.names.borrow_mut().insert(hash, String::from_utf8_lossy(name.as_bytes()).into());
    }

    fn sighted(&self, sighting: &Sighting, amount: &Amount) {
        let names = self.names.borrow();
        let id = (sighting.topic.id != [0; 2])
            .then(|| Uuid::from_bytes(bytemuck::cast(sighting.topic.id)).to_string());
        let verb = match sighting.activity {
            Activity::PRODUCE => "produce",
            Activity::FETCH => "fetch",
            Activity::GROUP => "group",
            Activity::SIZING | Activity::PLACING => "size",
            Activity::DELETING => "delete",
            _ => "name",
        };
        let words = [
            Some(verb.to_owned()),
            names.get(&sighting.group).cloned(),
            id,
            names.get(&sighting.topic.name).filter(|name| !name.is_empty()).cloned(),
            (sighting.partition >= 0).then(|| {
                (sighting.partition + i32::from(sighting.activity == Activity::PLACING)).to_string()
            }),
        ];
        let line = words.into_iter().flatten().collect::<Vec<_>>().join(" ");
        let mut learnt = self.learnt.borrow_mut();
        *learnt.entry(line).or_default() += amount.bytes;
        let positions = [("offset", amount.offset), ("watermark", amount.watermark)].into_iter();
        learnt.extend(
            positions
                .filter(|(_, value)| *value >= 0)
                .map(|(what, value)| (format!("{what} {value}"), 0)),
        );
    }

    fn trouble(&self, trouble: Trouble) {
        self.troubles.borrow_mut().push(trouble);
    }
}

pub fn run(script: &Script) -> (Learnt, Vec<Trouble>) {
    let (mut host, mut talk) = (Recorder::default(), Conversation::zeroed());
    talk.open(
        script.is_tls,
        script.from_start.then_some(&Handshake {
            first_request: FIRST_SEQ,
            first_response: FIRST_SEQ,
            ..Handshake::default()
        }),
    );
    for packet in &script.packets {
        host.payload.clone_from(&packet.payload);
        host.padded = [&packet.payload[..], &[0x0f; CHUNK]].concat();
        let segment =
            Segment { seq: packet.seq, len: packet.payload.len() as u32, ..Segment::default() };
        if packet.incoming {
            Reader::<_, true>::read(&host, &mut talk, &segment);
        } else {
            Reader::<_, false>::read(&host, &mut talk, &segment);
        }
        let name = |hash| host.names.borrow().get(&hash).cloned();
        let identity = talk.identity;
        let software = name(identity.software_name)
            .zip(name(identity.software_version))
            .map(|(name, version)| format!("{name} {version}"));
        let names = [
            ("client", name(identity.client_id)),
            ("user", name(identity.user)),
            ("software", software),
            ("sni", name(identity.server_name)),
        ];
        host.learnt.borrow_mut().extend(
            names.into_iter().filter_map(|(what, name)| Some((format!("{what} {}", name?), 0))),
        );
    }
    (host.learnt.take(), host.troubles.take())
}
