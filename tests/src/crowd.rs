//! Very many connections that send encoded Produce requests. Nothing answers them, since no broker
//! on two cores could.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use socket2::SockRef;

use crate::broker::PORT_V4;
use crate::clock::{Seconds, now, pass, then_end, wait_for};
use crate::lab::Lab;
use crate::wire;

/// For one broker address, and one table of file descriptors.
const MOST_IN_A_PART: usize = 5000;

#[derive(Clone, Copy)]
pub struct Crowd {
    pub connections: usize,
    /// Topic `n` is called `t<n % classes>-<n>`.
    pub topics: usize,
    pub classes: usize,
    /// Each connection sends one request in this time.
    pub interval: Seconds,
    /// One in so many is then replaced by a new one, with a client id that was never seen.
    pub churn: Option<usize>,
}

#[derive(Default)]
pub struct Progress {
    pub connected: AtomicU64,
    pub requests: AtomicU64,
    is_over: AtomicBool,
}

struct Member {
    client: TcpStream,
    broker: TcpStream,
    request: Vec<u8>,
}

impl Crowd {
    /// Runs `work` once all are connected.
    pub fn during<T>(self, lab: &Lab, work: impl FnOnce(&Progress) -> Result<T>) -> Result<T> {
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        let (parts, progress) = (self.connections.div_ceil(MOST_IN_A_PART), &Progress::default());
        let addresses = Vec::from_iter(
            (0..parts as u8).map(|n| SocketAddr::from(([10, 77, 2, 10 + n], PORT_V4))),
        );
        for address in &addresses {
            lab.broker.run(&format!("ip address replace {}/32 dev eth0", address.ip()))?;
        }
        std::thread::scope(|scope| {
            let spawn = |address| {
                scope.spawn(move || {
                    lab.clients.enter(|| {
                        self.part(lab, address, self.connections.div_ceil(parts), progress)
                    })
                })
            };
            let threads: Vec<_> = addresses.into_iter().map(spawn).collect();
            let is_ready = || {
                Ok(progress.connected.load(Relaxed) >= self.connections as u64
                    || threads.iter().any(|one| one.is_finished()))
            };
            let outcome = then_end(&progress.is_over, || {
                wait_for("all to connect", 300.0, is_ready).and_then(|()| work(progress))
            });
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().ok().context("a part panicked")?)
                .and(outcome)
        })
    }

    fn part(self, lab: &Lab, address: SocketAddr, count: usize, progress: &Progress) -> Result<()> {
        // SAFETY: all descriptors that this thread opens from here on stay with it.
        unsafe { unshare_unsafe(UnshareFlags::FILES) }?;
        let listener = lab.broker.enter(|| Ok(TcpListener::bind(address)?))?;
        let join = || {
            let n = progress.connected.fetch_add(1, Relaxed) as usize;
            let topic = format!("t{}-{}", n % self.topics % self.classes, n % self.topics);
            let request =
                wire::request(12, 1, &format!("app{n}x"), &wire::produce(&[(&topic, &[7; 40])]))?;
            let (mut client, (broker, _)) = (TcpStream::connect(address)?, listener.accept()?);
            // A reset leaves no port waiting.
            SockRef::from(&client).set_linger(Some(Duration::ZERO))?;
            broker.set_nonblocking(true)?;
            client.write_all(&request)?;
            anyhow::Ok(Member { client, broker, request })
        };
        let mut members = (0..count).map(|_| join()).collect::<Result<Vec<_>>>()?;
        let (mut rng, batch) = (fastrand::Rng::with_seed(1), count.div_ceil(50));
        while !progress.is_over.load(Relaxed) {
            for some in members.chunks_mut(batch) {
                let end = now() + self.interval * some.len() as f64 / count as f64;
                for member in some.iter_mut() {
                    let _ = member.broker.read(&mut [0; 1024]);
                    member.client.write_all(&member.request)?;
                    if self.churn.is_some_and(|one_in| rng.usize(..one_in) == 0) {
                        *member = join()?;
                    }
                }
                progress.requests.fetch_add(some.len() as u64, Relaxed);
                pass(end - now());
            }
        }
        Ok(())
    }
}
