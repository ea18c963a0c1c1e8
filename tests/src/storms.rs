//! Clients that cost the broker much, and the link next to nothing.

use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::*;
use socket2::{Domain, Socket, Type};

use crate::broker::PORT_V4;
use crate::clock::{Seconds, pass, then_end};
use crate::lab::{BROKER_V4, Lab};
use crate::wire::{self, RawClient, text};

pub const CLIENT_ID: &str = "storm";
/// The last number of its address, and an empty topic that must exist.
pub const HOST: u8 = 9;
pub const TOPIC: &str = "empty";
/// Of each topic that a storm of mutations creates and deletes.
const PARTITIONS: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storm {
    /// With so many requests in flight on each connection.
    EmptyFetches(usize),
    Metadata(usize),
    /// Each asks for the versions, and closes.
    Connections,
    Mutations,
}

#[derive(Default)]
pub struct Count {
    /// Answers, connections or partitions.
    done: AtomicU64,
    is_over: AtomicBool,
}

impl Count {
    pub fn done(&self) -> u64 {
        self.done.load(Relaxed)
    }

    pub fn rate_over(&self, seconds: Seconds) -> f64 {
        let before = self.done();
        pass(seconds);
        (self.done() - before) as f64 / seconds
    }

    /// False once the storm is over.
    fn add(&self, done: u64) -> bool {
        self.done.fetch_add(done, Relaxed);
        !self.is_over.load(Relaxed)
    }
}

fn connect(source: IpAddr) -> Result<RawClient> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddr::new(source, 0).into())?;
    socket.connect(&SocketAddr::new(BROKER_V4, PORT_V4).into())?;
    // A reset leaves no port waiting.
    socket.set_linger(Some(Duration::ZERO))?;
    socket.set_tcp_nodelay(true)?;
    socket.set_read_timeout(Some(Duration::from_secs(30)))?;
    Ok(RawClient { socket: socket.into(), client_id: CLIENT_ID.into(), correlation: 0 })
}

impl Storm {
    /// Runs `work` meanwhile. Any client that fails is an error.
    pub fn during<T>(
        self,
        lab: &Lab,
        clients: usize,
        work: impl FnOnce(&Count) -> Result<T>,
    ) -> Result<T> {
        let (source, count) = (lab.source(HOST)?, &Count::default());
        std::thread::scope(|scope| {
            let start = |_| scope.spawn(move || lab.clients.enter(|| self.client(source, count)));
            let threads: Vec<_> = (0..clients).map(start).collect();
            let outcome = then_end(&count.is_over, || work(count));
            let ended = threads
                .into_iter()
                .try_for_each(|thread| thread.join().ok().context("a client panicked")?);
            ended.and(outcome)
        })
    }

    fn client(self, source: IpAddr, count: &Count) -> Result<()> {
        let (depth, request) = match self {
            Self::EmptyFetches(depth) => {
                let topic = FetchTopic::default()
                    .with_topic(TopicName(text(TOPIC)))
                    .with_partitions(vec![FetchPartition::default()]);
                (
                    depth,
                    wire::request(
                        12,
                        1,
                        CLIENT_ID,
                        &FetchRequest::default().with_topics(vec![topic]),
                    )?,
                )
            }
            Self::Metadata(depth) => (
                depth,
                wire::request(12, 1, CLIENT_ID, &MetadataRequest::default().with_topics(None))?,
            ),
            Self::Connections => loop {
                // Kafka's own quota closes those that have waited for a second.
                let answer = connect(source)?.ask(0, &ApiVersionsRequest::default());
                if !count.add(answer.is_ok().into()) {
                    return Ok(());
                }
            },
            Self::Mutations => return mutate(connect(source)?, count),
        };
        let mut client = connect(source)?;
        loop {
            client.socket.write_all(&request.repeat(depth))?;
            for _ in 0..depth {
                wire::read_frame(&mut client.socket)?;
                if !count.add(1) {
                    return Ok(());
                }
            }
        }
    }
}

fn mutate(mut client: RawClient, count: &Count) -> Result<()> {
    // Kafka's own quota refuses what is over it.
    const THROTTLED: i16 = 89;
    loop {
        let name = TopicName(text(&format!("brief-{}", fastrand::u64(..))));
        let topic = CreatableTopic::default()
            .with_name(name.clone())
            .with_num_partitions(PARTITIONS as i32)
            .with_replication_factor(1);
        let create =
            CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000);
        let delete =
            DeleteTopicsRequest::default().with_topic_names(vec![name]).with_timeout_ms(30_000);
        let mut is_created = false;
        loop {
            let code = if is_created {
                client.ask(5, &delete)?.responses[0].error_code
            } else {
                client.ask(7, &create)?.topics[0].error_code
            };
            ensure!([0, THROTTLED].contains(&code), "error {code}");
            if !count.add(if code == 0 { PARTITIONS } else { 0 }) {
                return Ok(());
            }
            if code == 0 && std::mem::replace(&mut is_created, true) {
                break;
            }
        }
    }
}
