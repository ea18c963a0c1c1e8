use std::path::Path;

use anyhow::Result;

use super::{Format, ask};
use crate::daemon::control::Request;
use crate::report;

pub fn run(state_dir: &Path, format: &Format) -> Result<()> {
    format.print(&ask(state_dir, &Request::Status)?, report::status)
}
