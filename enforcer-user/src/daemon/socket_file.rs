//! A listening socket in the state directory, whose file goes with it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::{UnixListener, UnixSocket, UnixStream};

pub struct SocketFile {
    pub path: PathBuf,
    listener: UnixListener,
}

impl SocketFile {
    /// Only its owner can use it.
    pub fn bind(state_dir: &Path, name: &str) -> Result<Self> {
        let path = state_dir.join(name);
        let listen = || {
            if !state_dir.exists() {
                fs::create_dir_all(state_dir)?;
                fs::set_permissions(state_dir, Permissions::from_mode(0o755))?;
            }
            // A killed daemon leaves its socket behind.
            let _ = fs::remove_file(&path);
            let socket = UnixSocket::new_stream()?;
            // The file takes this mode as it appears, so there is no moment at which it is open.
            rustix::fs::fchmod(&socket, rustix::fs::Mode::from_raw_mode(0o600))?;
            socket.bind(&path)?;
            socket.listen(1024)
        };
        let listener = listen().with_context(|| {
            format!("cannot make a socket in {}: choose another `--state-dir`", state_dir.display())
        })?;
        Ok(Self { path, listener })
    }

    /// Waits out a lack of file descriptors. Safe to cancel.
    pub async fn accept(&self) -> UnixStream {
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) => return stream,
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
