//! Keeps what Kafka's storage tool writes, since the tool takes seconds and always writes the like.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};

use crate::broker::Setup;

/// Archives of fresh directories, by all that they depend on.
static FORMATTED: Mutex<BTreeMap<String, Vec<u8>>> = Mutex::new(BTreeMap::new());

/// Leaves storage alone that is formatted already.
pub fn prepare(setup: Setup, properties: &str, format: impl Fn() -> Result<()>) -> Result<()> {
    let value = |key: &str| properties.lines().rev().find_map(|line| line.trim().strip_prefix(key));
    if value("metadata.log.dir=").is_some() {
        return format();
    }
    let dir = Path::new(value("log.dirs=").context("a broker needs `log.dirs`")?);
    if dir.join("meta.properties").exists() {
        return Ok(());
    }
    let key =
        format!("{:?}", (setup.version, setup.agent, ["node.id=", "process.roles="].map(value)));
    let tar = |action| {
        let mut tar = Command::new("tar");
        tar.args([action, "-f", "-", "-C"]).arg(dir);
        tar
    };
    let mut all = FORMATTED.lock().expect("no holder panics");
    let Some(archive) = all.get(&key) else {
        format()?;
        all.insert(key, tar("-c").arg(".").output()?.stdout);
        return Ok(());
    };
    std::fs::create_dir_all(dir)?;
    let mut unpacking = tar("-x").stdin(Stdio::piped()).spawn()?;
    unpacking.stdin.take().context("no pipe")?.write_all(archive)?;
    ensure!(unpacking.wait()?.success(), "cannot unpack Kafka's storage");
    Ok(())
}
