//! The socket for the agents in brokers. Reports come in, and each change that concerns a
//! connection on TLS goes out as an order.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use enforcer_ebpf::edit::FIRST_FETCH;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tracing::{info, warn};

use super::socket_file::SocketFile;
use crate::agent::wire;
use crate::engine::Heard;
use crate::model::*;

/// One for each broker on the interface.
const MAX_AGENTS: usize = 16;
/// Reports that wait for the engine. An agent holds further ones back, and adds them up.
const MAX_WAITING: usize = 256;
/// Enough to place every connection and class at once. An agent that is further behind starts anew.
const MAX_UNSENT: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct AgentId(u32);

type Told = (AgentId, Report);

struct Agent {
    user: UserId,
    process: ProcessId,
    reader: JoinHandle<()>,
    writer: OwnedWriteHalf,
    unsent: Vec<u8>,
}

impl Agent {
    fn order(&mut self, order: Order) {
        wire::put_order(&order, &mut self.unsent);
    }

    /// Never waits. False if the agent has gone, or is too far behind.
    fn flush(&mut self) -> bool {
        if !self.unsent.is_empty() {
            match self.writer.try_write(&self.unsent) {
                Ok(sent) => drop(self.unsent.drain(..sent)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => return false,
            }
        }
        self.unsent.len() < MAX_UNSENT && !self.reader.is_finished()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

pub struct Agents {
    socket: SocketFile,
    /// The broker's, who owns the socket.
    user: Option<UserId>,
    /// Why an agent could not get in.
    pub fault: Option<String>,
    linked: HashMap<AgentId, Agent>,
    newest: AgentId,
    reports: (mpsc::Sender<Told>, mpsc::Receiver<Told>),
    /// The connections whose class an agent must know.
    followed: HashMap<ConnectionId, (AgentId, Session)>,
    /// For an agent that comes later: the latest pulse, and the pressures that ask anything.
    pulse: Option<Order>,
    pressures: HashMap<(ClassId, Direction), Pressure>,
}

impl Agents {
    pub fn bind(state_dir: &Path) -> Result<Self> {
        Ok(Self {
            socket: SocketFile::bind(state_dir, wire::SOCKET)?,
            user: None,
            fault: None,
            linked: HashMap::new(),
            newest: AgentId(0),
            reports: mpsc::channel(MAX_WAITING),
            followed: HashMap::new(),
            pulse: None,
            pressures: HashMap::new(),
        })
    }

    pub fn count(&self) -> usize {
        self.linked.len()
    }

    pub fn processes(&self) -> Vec<ProcessId> {
        self.linked.values().map(|agent| agent.process).collect()
    }

    /// Lets in the broker's `user`, in place of any other but root.
    pub fn admit(&mut self, user: Result<Option<UserId>>) {
        let wanted = user.as_ref().ok().copied().flatten();
        let owner = wanted.map_or(rustix::process::geteuid().as_raw(), |user| user.0);
        let given = if wanted == self.user {
            Ok(())
        } else {
            std::os::unix::fs::lchown(&self.socket.path, Some(owner), None)
                .context("cannot give the agent's socket to the broker's user: grant CAP_CHOWN")
        };
        self.user = wanted.filter(|_| given.is_ok());
        self.fault = user.and(given).err().map(|error| format!("{error:#}"));
        // A broker that closes its listeners in order to stop is still heard.
        let is_stopping = wanted.is_none() && self.fault.is_none();
        self.linked.retain(|_, agent| {
            is_stopping || agent.user == UserId::ROOT || Some(agent.user) == wanted
        });
    }

    /// Waits for reports, and gives those that are there. Cancelling it loses none.
    pub async fn next(&mut self) -> Vec<Told> {
        let mut batch = Vec::new();
        loop {
            tokio::select! {
                _ = self.reports.1.recv_many(&mut batch, MAX_WAITING) => return batch,
                stream = self.socket.accept() => self.link(stream),
            }
        }
    }

    fn link(&mut self, stream: UnixStream) {
        let Ok(peer) = stream.peer_cred() else { return };
        let (user, process) = (UserId(peer.uid()), ProcessId(peer.pid().unwrap_or_default()));
        if (user != UserId::ROOT && Some(user) != self.user) || self.count() == MAX_AGENTS {
            return;
        }
        self.newest.0 += 1;
        let (reader, writer) = stream.into_split();
        let reader = tokio::spawn(read(reader, self.newest, self.reports.0.clone()));
        let mut agent = Agent { user, process, reader, writer, unsent: Vec::new() };
        for (&(class, direction), &pressure) in &self.pressures {
            agent.order(Order::Terms(class, direction, pressure));
        }
        self.pulse.into_iter().for_each(|pulse| agent.order(pulse));
        agent.flush();
        self.linked.insert(self.newest, agent);
        info!("an agent has connected");
    }

    /// Tells an agent what has become of a report, unless it knows.
    pub fn answer(&mut self, id: AgentId, session: Session, heard: Heard) {
        let Some(agent) = self.linked.get_mut(&id) else { return };
        match heard {
            Heard::Nothing => {}
            Heard::Identity => agent.order(Order::Place(session, None)),
            Heard::All(connection, class) => {
                if self.followed.insert(connection, (id, session)) != Some((id, session)) {
                    agent.order(Order::Place(session, Some(class)));
                }
            }
        }
    }

    pub fn follow(&mut self, change: &Change) {
        match *change {
            Change::Assign(connection, class) => {
                if let Some((id, session)) = self.followed.get(&connection)
                    && let Some(agent) = self.linked.get_mut(id)
                {
                    agent.order(Order::Place(*session, Some(class)));
                }
            }
            Change::Unassign(connection) => drop(self.followed.remove(&connection)),
            Change::Press(direction, class, pressure) => {
                if pressure == Pressure::default() {
                    self.pressures.remove(&(class, direction));
                } else {
                    self.pressures.insert((class, direction), pressure);
                }
                self.order_all(Order::Terms(class, direction, pressure));
            }
            _ => {}
        }
    }

    fn order_all(&mut self, order: Order) {
        self.linked.values_mut().for_each(|agent| agent.order(order));
    }

    /// Keeps the orders in force.
    pub fn pulse(&mut self, mode: Mode, leisure: Duration) {
        let first_fetch = (mode == Mode::Enforce).then_some(Bytes(FIRST_FETCH.into()));
        let pulse = *self.pulse.insert(Order::Pulse { first_fetch, leisure });
        self.order_all(pulse);
    }

    pub fn flush(&mut self) {
        let before = self.count();
        self.linked.retain(|_, agent| agent.flush());
        if self.count() < before {
            info!("an agent has gone");
        }
    }

    /// They come back at once, and say everything again.
    pub fn dismiss(&mut self) {
        self.linked.clear();
    }
}

async fn read(stream: OwnedReadHalf, id: AgentId, reports: mpsc::Sender<Told>) {
    let (mut stream, mut frame) = (BufReader::with_capacity(64 << 10, stream), Vec::new());
    while let Ok(size) = stream.read_u32().await {
        let fits = size as usize <= wire::MAX_REPORT_BYTES;
        frame.resize(if fits { size as usize } else { 0 }, 0);
        if stream.read_exact(&mut frame).await.is_err() {
            return;
        }
        let Some(report) = wire::report(&frame) else {
            return warn!("what came to the agent's socket is no report, so its sender is cut off");
        };
        let _ = reports.send((id, report)).await;
    }
}
