//! The packets of one connection.

use enforcer_ebpf::packet::Seq;

use super::messages::{Exchange, Learnt};

/// Just below the wrap, so that every test crosses it.
pub const FIRST_SEQ: Seq = Seq(u32::MAX - 40);

#[derive(Clone, Debug)]
pub struct Packet {
    pub incoming: bool,
    pub seq: Seq,
    pub payload: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Script {
    /// Whether the handshake is seen.
    pub from_start: bool,
    pub is_tls: bool,
    pub packets: Vec<Packet>,
    pub expected: Learnt,
    sent: [u32; 2],
}

impl Script {
    pub fn new(from_start: bool) -> Self {
        Self {
            from_start,
            is_tls: false,
            packets: Vec::new(),
            expected: Learnt::new(),
            sent: [0; 2],
        }
    }

    /// Sends `bytes` as a packet of `first` and then packets of `rest`.
    pub fn send(&mut self, incoming: bool, bytes: &[u8], first: usize, rest: usize) -> &mut Self {
        let (head, tail) = bytes.split_at(first.min(bytes.len()));
        for payload in
            [head].into_iter().chain(tail.chunks(rest)).filter(|payload| !payload.is_empty())
        {
            let sent = &mut self.sent[usize::from(incoming)];
            self.packets.push(Packet {
                incoming,
                seq: FIRST_SEQ.plus(*sent),
                payload: payload.into(),
            });
            *sent += payload.len() as u32;
        }
        self
    }

    pub fn play(&mut self, exchange: &Exchange, first: usize, rest: usize) -> &mut Self {
        for (line, bytes) in &exchange.learnt {
            *self.expected.entry(line.clone()).or_default() += bytes;
        }
        self.send(true, &exchange.request, first, rest).send(false, &exchange.response, first, rest)
    }
}
