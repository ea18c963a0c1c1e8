//! The control socket: one line of JSON each way, and then the connection closes.

use std::fs::{self, Permissions};
use std::io::{BufRead, ErrorKind, Write};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::model::Facts;

const SOCKET: &str = "control.sock";
const MAX_REQUEST_BYTES: u64 = 64 << 10;
/// How long either side waits for the other.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    Connections,
    Topics,
    ExplainConnection(SocketAddr),
    ExplainFacts(Facts),
    /// Answered with the interface's name.
    Detach,
}

pub struct Server {
    path: PathBuf,
    listener: UnixListener,
    reading: JoinSet<Option<Call>>,
}

impl Server {
    pub fn bind(state_dir: &Path) -> Result<Self> {
        let (path, dir) = (state_dir.join(SOCKET), state_dir.display());
        ensure!(
            std::os::unix::net::UnixStream::connect(&path).is_err(),
            "another kafka-enforcer uses {dir}: give this one its own `--state-dir`"
        );
        let listen = || {
            fs::create_dir_all(state_dir)?;
            // A killed daemon leaves its socket behind.
            let _ = fs::remove_file(&path);
            let listener = UnixListener::bind(&path)?;
            fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            std::io::Result::Ok(listener)
        };
        let listener = listen().with_context(|| {
            format!("cannot make a socket in {dir}: choose another `--state-dir`")
        })?;
        Ok(Self { path, listener, reading: JoinSet::new() })
    }

    /// The next whole request. A slow caller holds up nobody. Safe to cancel.
    pub async fn next(&mut self) -> Call {
        loop {
            tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) => drop(self.reading.spawn(Call::read(stream))),
                    Err(_) => sleep(Duration::from_millis(100)).await,
                },
                Some(read) = self.reading.join_next() => if let Ok(Some(call)) = read {
                    return call;
                },
            }
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub struct Call {
    pub request: Request,
    stream: UnixStream,
}

impl Call {
    async fn read(mut stream: UnixStream) -> Option<Self> {
        // The socket's mode is set just after it appears, so that alone would leave a gap.
        let caller = stream.peer_cred().ok()?.uid();
        if caller != 0 && caller != rustix::process::geteuid().as_raw() {
            return None;
        }
        let mut line = String::new();
        let mut reader = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES));
        timeout(PATIENCE, reader.read_line(&mut line)).await.ok()?.ok()?;
        Some(Self { request: serde_json::from_str(&line).ok()?, stream })
    }

    /// Answers in the background. A caller that has gone is no error.
    pub fn answer(mut self, answer: Result<impl Serialize>) -> JoinHandle<()> {
        let line = serde_json::to_string(&answer.map_err(|error| format!("{error:#}")))
            .unwrap_or_default()
            + "\n";
        tokio::spawn(
            async move { _ = timeout(PATIENCE, self.stream.write_all(line.as_bytes())).await },
        )
    }
}

/// Asks the daemon of `state_dir`. None if there is none.
pub fn call<T: DeserializeOwned>(state_dir: &Path, request: &Request) -> Result<Option<T>> {
    let path = state_dir.join(SOCKET);
    let mut stream = match std::os::unix::net::UnixStream::connect(&path) {
        Ok(stream) => stream,
        Err(error) => match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => return Ok(None),
            ErrorKind::PermissionDenied => {
                bail!("missing privileges to use {}: run as root", path.display())
            }
            _ => {
                return Err(error).with_context(|| format!("cannot connect to {}", path.display()));
            }
        },
    };
    let mut exchange = || {
        stream.set_read_timeout(Some(PATIENCE))?;
        writeln!(stream, "{}", serde_json::to_string(request)?)?;
        let mut line = String::new();
        std::io::BufReader::new(&stream).read_line(&mut line)?;
        anyhow::Ok(serde_json::from_str(&line)?)
    };
    let answer: Result<T, String> =
        exchange().with_context(|| format!("the daemon at {} did not answer", path.display()))?;
    answer.map(Some).map_err(anyhow::Error::msg)
}
