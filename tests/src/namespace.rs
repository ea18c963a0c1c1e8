//! A network namespace that has no name, and so vanishes with the processes that use it.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

#[derive(Clone)]
pub struct Namespace(Arc<File>);

impl Namespace {
    pub fn new() -> Result<Self> {
        let file = on_new_thread(|| {
            // SAFETY: the file table stays shared.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }
                .context("cannot make a network namespace")?;
            Ok(File::open("/proc/thread-self/ns/net")?)
        })?;
        let namespace = Self(Arc::new(file));
        namespace.run("ip link set lo up")?;
        Ok(namespace)
    }

    /// For `ip link … netns`.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// A command that runs here, and is killed when the thread that starts it ends.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let (mut command, file) = (Command::new(program), self.0.clone());
        let enter = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            Ok(move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network))?)
        };
        // SAFETY: the closure makes two system calls and nothing else.
        unsafe { command.pre_exec(enter) };
        command
    }

    /// Runs a line of words, and gives its output.
    pub fn run(&self, line: &str) -> Result<String> {
        let mut words = line.split_whitespace();
        let output = self
            .command(words.next().context("no command")?)
            .args(words)
            .output()
            .with_context(|| line.to_owned())?;
        ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Runs `work` here. Sockets that it opens stay here.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_new_thread(|| {
            move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?;
            work()
        })
    }

    /// What a device has received.
    pub fn packets_in(&self, device: &str) -> Result<u64> {
        let table = self.enter(|| Ok(std::fs::read_to_string("/proc/thread-self/net/dev")?))?;
        let row =
            table.lines().find_map(|line| line.trim().strip_prefix(device)?.strip_prefix(':'));
        Ok(row.and_then(|row| row.split_whitespace().nth(1)).context("no such device")?.parse()?)
    }

    /// One of the kernel's network counters, such as `Tcp` and `RetransSegs`.
    pub fn counter(&self, group: &str, name: &str) -> Result<u64> {
        self.enter(|| counter_here(group, name))
    }
}

/// The same, where the calling thread is.
pub fn counter_here(group: &str, name: &str) -> Result<u64> {
    let file = if group.ends_with("Ext") { "netstat" } else { "snmp" };
    let table = std::fs::read_to_string(format!("/proc/thread-self/net/{file}"))?;
    let mut rows = table
        .lines()
        .filter_map(|line| line.strip_prefix(group)?.strip_prefix(':'))
        .map(str::split_whitespace);
    let (names, values) = rows.next().zip(rows.next()).context("no such counters")?;
    Ok(names.zip(values).find(|(found, _)| *found == name).context("no such counter")?.1.parse()?)
}

fn on_new_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
