//! The daemon's end of the control socket.

use std::collections::VecDeque;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use super::{PATIENCE, Request, SOCKET, is_served};
use crate::daemon::socket_file::SocketFile;
use crate::model::ConnectionId;

const MAX_REQUEST_BYTES: u64 = 64 << 10;
/// How many callers may be slow to ask or to listen, and how many bytes may wait for them beside
/// the latest answer. Past that, the oldest is cut off.
const MAX_SLOW: (usize, usize) = (128, 32 << 20);
/// How many connections are listed in one turn.
const PART: usize = 500;

pub struct Server {
    socket: SocketFile,
    is_shared: bool,
    reading: JoinSet<Option<Call>>,
    /// The tasks that wait for callers, the oldest first, and the bytes that each holds.
    slow: VecDeque<(AbortHandle, usize)>,
}

impl Server {
    pub fn bind(state_dir: &Path) -> Result<Self> {
        ensure!(
            is_served(state_dir) != Some(true),
            "another kafka-enforcer uses {}: give this one its own `--state-dir`",
            state_dir.display()
        );
        Ok(Self {
            socket: SocketFile::bind(state_dir, SOCKET)?,
            is_shared: false,
            reading: JoinSet::new(),
            slow: VecDeque::new(),
        })
    }

    /// Lets a group's members ask, or nobody.
    pub fn share_with(&mut self, group: Option<u32>) -> Result<()> {
        if group.is_some() {
            std::os::unix::fs::lchown(&self.socket.path, None, group).context(
                "cannot give the socket to `socket_group`: run as root, or grant CAP_CHOWN",
            )?;
        }
        fs::set_permissions(
            &self.socket.path,
            Permissions::from_mode(if group.is_some() { 0o660 } else { 0o600 }),
        )?;
        self.is_shared = group.is_some();
        Ok(())
    }

    /// The next whole request. A slow caller holds up nobody. Safe to cancel.
    pub async fn next(&mut self) -> Call {
        loop {
            tokio::select! {
                biased;
                Some(read) = self.reading.join_next() => if let Ok(Some(call)) = read {
                    return call;
                },
                stream = self.socket.accept() => {
                    let task = self.reading.spawn(Call::read(stream, self.is_shared));
                    self.wait_for(task, 0);
                    // A caller that is prompt gets its turn before it can become the oldest.
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    fn wait_for(&mut self, task: AbortHandle, bytes: usize) {
        self.slow.retain(|(task, _)| !task.is_finished());
        while self.slow.len() >= MAX_SLOW.0
            || self.slow.iter().map(|(_, bytes)| bytes).sum::<usize>() > MAX_SLOW.1
        {
            self.slow.pop_front().inspect(|(task, _)| task.abort());
        }
        self.slow.push_back((task, bytes));
    }

    /// Answers in the background. A caller that has gone is no error.
    pub fn answer(&mut self, call: Call, answer: &Result<impl Serialize>) {
        self.send(call, line(answer));
    }

    pub fn refuse(&mut self, call: Call, why: &'static str) {
        self.answer(call, &Err::<(), _>(Error::msg(why)));
    }

    /// Answers with a list that is too long to make at once. The call comes back for each next
    /// part, when the caller has taken the last.
    pub fn answer_in_parts<T: Serialize>(
        &mut self,
        mut call: Call,
        all: impl FnOnce() -> Vec<ConnectionId>,
        item: impl Fn(ConnectionId) -> Option<T>,
    ) {
        let mut part = Vec::new();
        let (mut rest, mut is_empty) = call.listing.take().unwrap_or_else(|| {
            part.extend(br#"{"Ok":["#);
            (all(), true)
        });
        for item in rest.drain(rest.len().saturating_sub(PART)..).filter_map(item) {
            part.extend((!std::mem::take(&mut is_empty)).then_some(b','));
            let _ = serde_json::to_writer(&mut part, &item);
        }
        if rest.is_empty() {
            part.extend(b"]}\n");
            return self.send(call, part);
        }
        let bytes = part.len() + size_of_val(&rest[..]);
        call.listing = Some((rest, is_empty));
        let task = self.reading.spawn(call.write(part));
        self.wait_for(task, bytes);
    }

    fn send(&mut self, call: Call, line: Vec<u8>) {
        let bytes = line.len();
        self.wait_for(tokio::spawn(async { drop(call.write(line).await) }).abort_handle(), bytes);
    }

    /// Gives a last answer, by which time the socket is gone.
    pub async fn close(self, call: Option<Call>, answer: &Result<impl Serialize>) {
        drop(self);
        if let Some(call) = call {
            call.write(line(answer)).await;
        }
    }
}

fn line(answer: &Result<impl Serialize>) -> Vec<u8> {
    let answer = answer.as_ref().map_err(|error| format!("{error:#}"));
    let mut line = serde_json::to_vec(&answer).unwrap_or_default();
    line.push(b'\n');
    line
}

pub struct Call {
    pub request: Request,
    /// Whether the caller is root, or the daemon's own user.
    pub may_change: bool,
    stream: UnixStream,
    /// What is left of a list, and whether none of it has been sent.
    listing: Option<(Vec<ConnectionId>, bool)>,
}

impl Call {
    /// The socket's mode has kept out all but its owner and, if it `is_shared`, its group.
    async fn read(mut stream: UnixStream, is_shared: bool) -> Option<Self> {
        let may_change =
            [0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred().ok()?.uid());
        if !may_change && !is_shared {
            return None;
        }
        let mut line = String::new();
        let mut reader = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES));
        timeout(PATIENCE, reader.read_line(&mut line)).await.ok()?.ok()?;
        Some(Self { request: serde_json::from_str(&line).ok()?, may_change, stream, listing: None })
    }

    async fn write(mut self, bytes: Vec<u8>) -> Option<Self> {
        timeout(PATIENCE, self.stream.write_all(&bytes)).await.ok()?.ok().map(|()| self)
    }
}
