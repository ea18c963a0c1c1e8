//! A command's end of the control socket.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;

use super::{PATIENCE, Request, SOCKET};

/// None if this user may not know.
pub fn is_served(state_dir: &Path) -> Option<bool> {
    match UnixStream::connect(state_dir.join(SOCKET)) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => None,
        connected => Some(connected.is_ok()),
    }
}

/// Asks the daemon of `state_dir`. None if there is none.
pub fn call<T: DeserializeOwned>(state_dir: &Path, request: &Request) -> Result<Option<T>> {
    let path = state_dir.join(SOCKET);
    let mut stream = match UnixStream::connect(&path) {
        Ok(stream) => stream,
        Err(error) => match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => return Ok(None),
            ErrorKind::PermissionDenied => {
                bail!(
                    "missing privileges to use {}: run as root, or join its `socket_group`",
                    path.display()
                )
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
        BufReader::new(&stream).read_line(&mut line)?;
        anyhow::Ok(serde_json::from_str(&line)?)
    };
    let answer: Result<T, String> =
        exchange().with_context(|| format!("the daemon at {} did not answer", path.display()))?;
    answer.map(Some).map_err(anyhow::Error::msg)
}
