//! Plain TCP streams through the lab: cheap load that is not Kafka, with every byte checked.

use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Result;
use enforcer_user::model::Direction;
use socket2::{Domain, Socket, Type};

use crate::clock::{Seconds, now, pass};
use crate::lab::Lab;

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

/// Connections that send flat out until this is dropped.
pub struct Streams {
    sockets: Vec<TcpStream>,
    progress: Arc<Progress>,
}

#[derive(Default)]
struct Progress {
    received: AtomicU64,
    broken: AtomicBool,
}

impl Streams {
    pub fn start(
        lab: &Lab,
        source: Option<IpAddr>,
        to: SocketAddr,
        direction: Direction,
        count: usize,
    ) -> Result<Self> {
        let mut streams = Self { sockets: Vec::new(), progress: Arc::default() };
        for _ in 0..count {
            let (client, broker) = connect(lab, source, to)?;
            // As much as a Kafka broker and its Java clients ask for.
            for socket in [&client, &broker] {
                socket2::SockRef::from(socket).set_send_buffer_size(128 << 10)?;
                streams.sockets.push(socket.try_clone()?);
            }
            let (mut sender, receiver) =
                if direction == Direction::Produce { (client, broker) } else { (broker, client) };
            let progress = streams.progress.clone();
            std::thread::spawn(move || while sender.write_all(&PATTERN[..PERIOD]).is_ok() {});
            std::thread::spawn(move || receive(receiver, &progress));
        }
        Ok(streams)
    }

    /// Panics if a stream has ended or a byte was wrong.
    pub fn received(&self) -> u64 {
        assert!(!self.progress.broken.load(Relaxed), "a stream was cut or corrupted");
        self.progress.received.load(Relaxed)
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        for socket in &self.sockets {
            let _ = socket2::SockRef::from(socket).set_linger(Some(Duration::ZERO));
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

fn receive(mut socket: TcpStream, progress: &Progress) {
    let (mut buffer, mut at) = (vec![0; PERIOD], 0);
    while let Ok(len @ 1..) = socket.read(&mut buffer)
        && buffer[..len] == PATTERN[at..at + len]
    {
        at = (at + len) % PERIOD;
        progress.received.fetch_add(len as u64, Relaxed);
    }
    progress.broken.store(true, Relaxed);
}

/// Each one's bytes a second over the next `seconds`.
pub fn rates<const N: usize>(streams: [&Streams; N], seconds: Seconds) -> [f64; N] {
    let (start, before) = (now(), streams.map(Streams::received));
    pass(seconds);
    let (after, elapsed) = (streams.map(Streams::received), now() - start);
    std::array::from_fn(|index| (after[index] - before[index]) as f64 / elapsed)
}
