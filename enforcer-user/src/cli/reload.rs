use std::path::Path;

use anyhow::Result;

use super::{Format, ask};
use crate::daemon::control::Request;
use crate::model::Reloaded;

pub fn run(state_dir: &Path, format: &Format) -> Result<()> {
    let reloaded: Reloaded = ask(state_dir, &Request::Reload)?;
    format.warn(&reloaded.warnings);
    format.print(&reloaded, |reloaded| format!("reloaded {} classes\n", reloaded.classes))
}
