//! The parser as ordinary code.

use std::cell::RefCell;
use std::collections::HashMap;

use bytemuck::Zeroable;
use enforcer_ebpf::flow::Handshake;
use enforcer_ebpf::kafka::{Conversation, Host, Reader};
use enforcer_ebpf::maps::{Activity, Name, NameHash, Sighting, Trouble};
use enforcer_ebpf::meter::Bucket;
use enforcer_ebpf::packet::{Bytes, Segment};
use uuid::Uuid;

use super::messages::Learnt;
use super::script::{FIRST_SEQ, Script};

#[derive(Default)]
struct Recorder {
    payload: Vec<u8>,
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

    fn sighted(&self, sighting: &Sighting, bytes: u32) {
        let names = self.names.borrow();
        let id = (sighting.topic.id != [0; 2])
            .then(|| Uuid::from_bytes(bytemuck::cast(sighting.topic.id)).to_string());
        let verb = match sighting.activity {
            Activity::PRODUCE => "produce",
            Activity::FETCH => "fetch",
            Activity::GROUP => "group",
            _ => "name",
        };
        let words = [
            Some(verb.to_owned()),
            names.get(&sighting.group).cloned(),
            id,
            names.get(&sighting.topic.name).cloned(),
        ];
        let line = words.into_iter().flatten().collect::<Vec<_>>().join(" ");
        *self.learnt.borrow_mut().entry(line).or_default() += u64::from(bytes);
    }

    fn trouble(&self, trouble: Trouble) {
        self.troubles.borrow_mut().push(trouble);
    }
}

pub fn run(script: &Script) -> (Learnt, Vec<Trouble>) {
    let (mut host, mut talk) = (Recorder::default(), Conversation::zeroed());
    if script.from_start {
        talk.open(&Handshake { first_request: FIRST_SEQ, first_response: FIRST_SEQ });
    }
    for packet in &script.packets {
        host.payload.clone_from(&packet.payload);
        let segment =
            Segment { seq: packet.seq, len: packet.payload.len() as u32, ..Segment::default() };
        if packet.incoming {
            Reader::<_, true>::read(&host, &mut talk, &segment);
        } else {
            Reader::<_, false>::read(&host, &mut talk, &segment);
        }
        if let Some(client) = host.names.borrow().get(&talk.client_id) {
            host.learnt.borrow_mut().insert(format!("client {client}"), 0);
        }
    }
    (host.learnt.take(), host.troubles.take())
}
