//! Loads an agent into a running JVM, through HotSpot's attach socket.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

const BROKER_CLASS: &[u8] = b"kafka.Kafka";
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Jvm {
    pub pid: i32,
}

impl Jvm {
    /// The one Kafka broker in this network namespace.
    pub fn of_broker() -> Result<Self> {
        let network = fs::read_link("/proc/self/ns/net")?;
        let is_broker = |jvm: &Self| {
            let words = fs::read(jvm.proc("cmdline")).unwrap_or_default();
            words.split(|byte| *byte == 0).any(|word| word == BROKER_CLASS)
                && fs::read_link(jvm.proc("ns/net")).is_ok_and(|theirs| theirs == network)
                && jvm.is_java().unwrap_or(false)
        };
        let all = fs::read_dir("/proc")?.flatten();
        let all = all.filter_map(|dir| Some(Self { pid: dir.file_name().to_str()?.parse().ok()? }));
        let mut brokers: Vec<_> = all.filter(is_broker).collect();
        let pids: Vec<_> = brokers.iter().map(|jvm| jvm.pid.to_string()).collect();
        ensure!(
            pids.len() < 2,
            "several brokers run here ({}): choose one with `--pid`",
            pids.join(", ")
        );
        brokers
            .pop()
            .context("no broker is found here: run as root or as its user, or give its `--pid`")
    }

    fn proc(&self, file: &str) -> PathBuf {
        Path::new("/proc").join(self.pid.to_string()).join(file)
    }

    /// Where a file of the JVM's is seen from here. It may have mounts of its own.
    pub fn path(&self, absolute: &Path) -> PathBuf {
        self.proc("root").join(absolute.strip_prefix("/").unwrap_or(absolute))
    }

    fn is_java(&self) -> std::io::Result<bool> {
        Ok(String::from_utf8_lossy(&fs::read(self.proc("maps"))?).contains("/libjvm.so"))
    }

    /// The last word of a line of its status.
    fn status(&self, key: &str) -> Result<String> {
        let status = String::from_utf8_lossy(&fs::read(self.proc("status"))?).into_owned();
        let line = status.lines().find(|line| line.starts_with(key));
        Ok(line.and_then(|line| line.split_whitespace().last()).context("no such field")?.into())
    }

    pub fn check(&self) -> Result<()> {
        let pid = self.pid;
        let is_java = self.is_java().with_context(|| {
            format!("cannot look at process {pid}: it must exist, and you must be root or its user")
        })?;
        ensure!(is_java, "process {pid} is not a JVM");
        Ok(())
    }

    /// `jar` is as the JVM sees it.
    pub fn load_agent(&self, jar: &Path, options: &Path) -> Result<()> {
        let argument = [jar.as_os_str().as_bytes(), b"=", options.as_os_str().as_bytes()].concat();
        let mut stream = self.connect()?;
        let mut exchange = || {
            stream.set_read_timeout(Some(PATIENCE * 3))?;
            stream.write_all(
                &[b"1\0load\0instrument\0false\0".as_slice(), &argument, b"\0"].concat(),
            )?;
            let mut answer = String::new();
            (&stream).take(4096).read_to_string(&mut answer).map(|_| answer)
        };
        let answer = exchange().context("the JVM did not answer")?;
        ensure!(
            answer.lines().map(str::trim).take(2).eq(["0", "return code: 0"]),
            "the JVM did not load the agent, and said {:?}: its user must be able to read {}",
            answer.trim(),
            jar.display()
        );
        Ok(())
    }

    /// A JVM opens its socket when SIGQUIT finds a certain file in place.
    fn connect(&self) -> Result<UnixStream> {
        let (pid, own_pid) = (self.pid, self.status("NSpid:")?);
        let [socket, trigger] =
            ["java", "attach"].map(|name| self.path(format!("/tmp/.{name}_pid{own_pid}").as_ref()));
        if let Ok(stream) = self.reach(&socket) {
            return Ok(stream);
        }
        // Any other process would die of the signal.
        let caught = u64::from_str_radix(&self.status("SigCgt:")?, 16)?;
        ensure!(
            caught >> (Signal::QUIT.as_raw() - 1) & 1 == 1,
            "process {pid} does not take SIGQUIT, so nothing can attach to it: use `-javaagent`"
        );
        let _ = fs::remove_file(&trigger);
        fs::File::create_new(&trigger)
            .with_context(|| format!("cannot create {}", trigger.display()))?;
        let wait = || {
            kill_process(Pid::from_raw(pid).context("no such process")?, Signal::QUIT)?;
            let start = Instant::now();
            while start.elapsed() < PATIENCE {
                match self.reach(&socket) {
                    Ok(stream) => return Ok(stream),
                    Err(_) => std::thread::sleep(Duration::from_millis(20)),
                }
            }
            bail!(
                "process {pid} lets nothing attach, as with -XX:+DisableAttachMechanism: use `-javaagent`"
            )
        };
        let stream = wait();
        let _ = fs::remove_file(&trigger);
        stream
    }

    /// Anyone can put a socket in /tmp.
    fn reach(&self, socket: &Path) -> Result<UnixStream> {
        let stream = UnixStream::connect(socket)?;
        let peer = rustix::net::sockopt::socket_peercred(&stream)?;
        ensure!(peer.pid.as_raw_nonzero().get() == self.pid, "it is another process's");
        Ok(stream)
    }
}
