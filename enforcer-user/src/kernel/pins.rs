//! The folder in the BPF file system that keeps an interface's maps and links without a daemon.

use std::fs::{self, DirBuilder};
use std::hash::Hasher;
use std::io::ErrorKind;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use enforcer_ebpf::stored::{FORMAT, LASTING};

use super::netlink::IfIndex;
use super::programs::OBJECT;
use super::sys;

const MOUNT: &str = "/sys/fs/bpf";
/// An empty folder, for an interface whose queue length was zero.
const NO_QUEUE: &str = "had-no-queue";
const BUILD_PREFIX: &str = "build-";

/// The folder for maps whose layout only these programs know.
static BUILD: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(OBJECT);
    format!("{BUILD_PREFIX}{:016x}", hasher.finish())
});

pub struct Pins(PathBuf);

/// The folders of all network namespaces share one parent, and start with this.
fn prefix() -> Result<(PathBuf, String)> {
    let socket = UnixDatagram::unbound()?;
    let (mut cookie, mut len) = (0u64, size_of::<u64>() as libc::socklen_t);
    // SAFETY: `len` is the size of the value.
    let result = unsafe {
        let fd = std::os::fd::AsRawFd::as_raw_fd(&socket);
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_NETNS_COOKIE,
            (&raw mut cookie).cast(),
            &mut len,
        )
    };
    ensure!(result == 0, "cannot tell which network namespace this is: use Linux 6.1 or later");
    Ok((Path::new(MOUNT).join(format!("kafka-enforcer/v{FORMAT}")), format!("net{cookie}-if")))
}

fn is_mounted() -> bool {
    rustix::fs::statfs(MOUNT).is_ok_and(|found| found.f_type == libc::BPF_FS_MAGIC)
}

/// Fails, with the fix, if nothing can be pinned.
pub fn check() -> Result<()> {
    ensure!(is_mounted(), "{MOUNT} is not mounted: run `mount -t bpf bpf {MOUNT}`");
    let dir = prefix()?.0;
    let nearest = dir.ancestors().find(|dir| dir.exists()).unwrap_or(&dir);
    rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK)
        .with_context(|| format!("cannot write to {}: run as root", nearest.display()))
}

/// The interfaces of this network namespace that have a folder, whether or not they still exist.
pub fn interfaces() -> Result<Vec<IfIndex>> {
    let (dir, prefix) = prefix()?;
    let index =
        |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(&prefix)?.parse().ok();
    Ok(fs::read_dir(dir).into_iter().flatten().flatten().filter_map(index).map(IfIndex).collect())
}

impl Pins {
    pub fn of(interface: IfIndex) -> Result<Self> {
        let (dir, prefix) = prefix()?;
        Ok(Self(dir.join(format!("{prefix}{}", interface.0))))
    }

    pub fn exist(&self) -> bool {
        self.0.exists()
    }

    pub fn map(&self, name: &str) -> PathBuf {
        if LASTING.contains(&name) { self.0.join(name) } else { self.0.join(&*BUILD).join(name) }
    }

    pub fn link(&self, program: &str) -> PathBuf {
        self.0.join(program)
    }

    pub fn note_no_queue(&self) {
        let _ = fs::create_dir(self.0.join(NO_QUEUE));
    }

    pub fn had_no_queue(&self) -> bool {
        self.0.join(NO_QUEUE).exists()
    }

    /// The folders of maps that another release has made.
    pub fn other_builds(&self) -> Vec<PathBuf> {
        let is_other = |name: &str| name.starts_with(BUILD_PREFIX) && name != *BUILD;
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries
            .filter(|one| one.file_name().to_str().is_some_and(is_other))
            .map(|one| one.path())
            .collect()
    }

    /// True if there was anything.
    pub fn remove(&self) -> Result<bool> {
        if !self.exist() {
            return Ok(false);
        }
        fs::remove_dir_all(&self.0)
            .with_context(|| format!("cannot remove {}", self.0.display()))?;
        // These go with their last folder.
        self.0.ancestors().skip(1).take(2).for_each(|parent| _ = fs::remove_dir(parent));
        Ok(true)
    }
}

/// Pins `object`, unless something is at `path` already.
pub fn keep(object: BorrowedFd, path: &Path) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    check()?;
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    match sys::pin(object, path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        result => result.with_context(|| format!("cannot pin {}", path.display())),
    }
}
