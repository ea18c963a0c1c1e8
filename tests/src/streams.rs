//! Plain TCP streams through the lab: cheap load that is not Kafka, with every byte checked.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use enforcer_user::model::{Direction, Rate};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use socket2::{Domain, SockRef, Socket, Type};

use crate::MB;
use crate::broker::PORT_V4;
use crate::clock::{Seconds, now, pass, wait_for};
use crate::lab::{BROKER_V4, Lab};

/// A paced sender writes this much at a time. What it could not deliver for this long, it gives
/// up, since a backlog would be further demand.
const CHUNK: usize = 8192;
const CATCH_UP: Duration = Duration::from_millis(60);

/// A prime, so that a misplaced segment cannot land on its own pattern.
const PERIOD: usize = 65_521;
/// Twice over, so that any stretch of up to a period is one slice.
static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
    (0..2 * PERIOD)
        .map(|at| {
            (((at % PERIOD) as u64 + 1).pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
        })
        .collect()
});

/// Both ends of a new connection: the client's, then the broker's.
pub fn connect(
    lab: &Lab,
    source: Option<IpAddr>,
    to: SocketAddr,
) -> Result<(TcpStream, TcpStream)> {
    let listener = lab.broker.enter(|| Ok(TcpListener::bind(to)?))?;
    let client =
        lab.clients.enter(|| Ok(Socket::new(Domain::for_address(to), Type::STREAM, None)?))?;
    if let Some(source) = source {
        client.bind(&SocketAddr::new(source, 0).into())?;
    }
    client.connect_timeout(&to.into(), Duration::from_secs(10))?;
    Ok((client.into(), listener.accept()?.0))
}

/// Connections that send until this is dropped, which resets them. One thread serves them all.
pub struct Streams {
    shared: Arc<Shared>,
    waker: Waker,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    /// By connection.
    received: Vec<AtomicU64>,
    demand: AtomicU64,
    ended: AtomicBool,
}

struct Stream {
    sender: TcpStream,
    receiver: TcpStream,
    sent: usize,
}

impl Streams {
    /// Flat out.
    pub fn start(
        lab: &Lab,
        source: Option<IpAddr>,
        to: SocketAddr,
        direction: Direction,
        count: usize,
    ) -> Result<Self> {
        Self::open(lab, source, to, direction, count)
            .inspect(|streams| streams.want(Rate::UNLIMITED))
    }

    /// Silent, until [`Streams::want`].
    pub fn open(
        lab: &Lab,
        source: Option<IpAddr>,
        to: SocketAddr,
        direction: Direction,
        count: usize,
    ) -> Result<Self> {
        let (poll, mut streams) = (Poll::new()?, Vec::new());
        for index in 0..count {
            let (client, broker) = connect(lab, source, to)?;
            let (sender, receiver) =
                if direction == Direction::Produce { (client, broker) } else { (broker, client) };
            for (socket, interest) in
                [(&sender, Interest::WRITABLE), (&receiver, Interest::READABLE)]
            {
                // Left to the kernel's tuning, buffers grow to megabytes, as librdkafka's do.
                SockRef::from(socket).set_tcp_notsent_lowat(128 << 10)?;
                SockRef::from(socket).set_linger(Some(Duration::ZERO))?;
                socket.set_nonblocking(true)?;
                socket.set_nodelay(true)?;
                poll.registry().register(
                    &mut SourceFd(&socket.as_raw_fd()),
                    Token(index),
                    interest,
                )?;
            }
            let mut stream = Stream { sender, receiver, sent: 0 };
            // As a Kafka client's first request does, this gets the connection classed.
            stream.send(1)?;
            streams.push(stream);
        }
        let received = streams.iter().map(|_| AtomicU64::new(0)).collect();
        let shared = Arc::new(Shared { received, demand: 0.into(), ended: false.into() });
        let (waker, theirs) = (Waker::new(poll.registry(), Token(count))?, shared.clone());
        let thread = std::thread::spawn(move || {
            let _ = serve(poll, streams, &theirs);
            theirs.ended.store(true, Relaxed);
        });
        Ok(Self { shared, waker, thread: Some(thread) })
    }

    /// Sets what all connections together try to send.
    pub fn want(&self, demand: Rate) {
        self.shared.demand.store(demand.0, Relaxed);
        self.waker.wake().expect("an event file takes a write");
    }

    /// By connection. Panics if a stream has ended or a byte was wrong.
    pub fn received_by_each(&self) -> Vec<u64> {
        assert!(!self.shared.ended.load(Relaxed), "a stream was cut or corrupted");
        self.shared.received.iter().map(|bytes| bytes.load(Relaxed)).collect()
    }

    pub fn received(&self) -> u64 {
        self.received_by_each().iter().sum()
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        self.shared.ended.store(true, Relaxed);
        self.want(Rate::ZERO);
        self.thread.take().map(JoinHandle::join);
    }
}

impl Stream {
    /// None if there was no room.
    fn send(&mut self, bytes: usize) -> Result<Option<usize>> {
        let written = unless_blocked(self.sender.write(&PATTERN[self.sent..][..bytes]))?;
        self.sent = (self.sent + written.unwrap_or(0)) % PERIOD;
        Ok(written)
    }

    fn receive(&mut self, buffer: &mut [u8], received: &AtomicU64) -> Result<()> {
        while let Some(len) = unless_blocked(self.receiver.read(buffer))? {
            let at = (received.fetch_add(len as u64, Relaxed) % PERIOD as u64) as usize;
            anyhow::ensure!(len > 0 && buffer[..len] == PATTERN[at..at + len]);
        }
        Ok(())
    }
}

fn unless_blocked(result: std::io::Result<usize>) -> std::io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}

fn serve(mut poll: Poll, mut streams: Vec<Stream>, shared: &Shared) -> Result<()> {
    let (mut events, mut buffer) = (Events::with_capacity(256), vec![0; PERIOD]);
    // Those that may have room, in turn.
    let mut writable = std::collections::VecDeque::new();
    let (mut due, mut all_sent, mut timeout) = (0.0, streams.len() as u64, None);
    while !shared.ended.load(Relaxed) {
        poll.poll(&mut events, timeout)?;
        for event in events.iter().filter(|event| event.token().0 < shared.received.len()) {
            let index = event.token().0;
            if event.is_readable() {
                streams[index].receive(&mut buffer, &shared.received[index])?;
            } else if !writable.contains(&index) {
                writable.push_back(index);
            }
        }
        let demand = Rate(shared.demand.load(Relaxed));
        let (bytes, start) = (if demand == Rate::UNLIMITED { PERIOD } else { CHUNK }, now());
        due = if demand == Rate::ZERO || due == 0.0 { start } else { f64::max(due, start - 0.02) };
        let received: u64 = shared.received.iter().map(|bytes| bytes.load(Relaxed)).sum();
        let most_sent =
            received.saturating_add(demand.during(CATCH_UP).0).saturating_add(CHUNK as u64);
        for _ in 0..writable.len() {
            let may_send = demand > Rate::ZERO && due <= start && all_sent < most_sent;
            let Some(index) = writable.pop_front_if(|_| may_send) else { break };
            if let Some(sent) = streams[index].send(bytes)? {
                (due, all_sent) = (due + sent as f64 / demand.0 as f64, all_sent + sent as u64);
                writable.push_back(index);
            }
        }
        let may_send = demand > Rate::ZERO && !writable.is_empty() && all_sent < most_sent;
        timeout = may_send.then(|| Duration::from_secs_f64((due - now()).max(0.0)));
    }
    Ok(())
}

/// Each one's bytes a second over the next `seconds`.
pub fn rates_of(streams: &[&Streams], seconds: Seconds) -> Vec<f64> {
    let received = || (now(), Vec::from_iter(streams.iter().map(|one| one.received())));
    let (start, before) = received();
    pass(seconds);
    let (end, after) = received();
    after
        .iter()
        .zip(before)
        .map(|(after, before)| (after - before) as f64 / (end - start))
        .collect()
}

pub fn rates<const N: usize>(streams: [&Streams; N], seconds: Seconds) -> [f64; N] {
    let rates = rates_of(&streams, seconds);
    std::array::from_fn(|index| rates[index])
}

/// One connection each way on the first listener, flat out.
pub fn both_ways(lab: &Lab, source: Option<IpAddr>) -> Result<[Streams; 2]> {
    let start = |direction| Streams::start(lab, source, (BROKER_V4, PORT_V4).into(), direction, 1);
    Ok([start(Direction::Produce)?, start(Direction::Fetch)?])
}

/// Waits until each one's rate, in MB/s, is in `range`.
pub fn wait_for_rates(streams: &[Streams], range: Range<f64>) -> Result<()> {
    let mut seen = Vec::new();
    wait_for(&format!("{range:?} MB/s"), 15.0, || {
        seen = rates_of(&Vec::from_iter(streams), 0.5);
        Ok(seen.iter().all(|rate| range.contains(&(rate / MB))))
    })
    .with_context(|| format!("the rates are {seen:.0?}"))
}
