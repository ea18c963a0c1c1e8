use std::path::Path;

use anyhow::Result;

use super::{Format, no_daemon};
use crate::daemon::control::{self, Request, Response};
use crate::report;

pub fn run(state_dir: &Path, format: &Format) -> Result<()> {
    let Some(Response::Status(snapshot)) = control::call(state_dir, Request::Status)? else {
        return Err(no_daemon(state_dir));
    };
    format.print(&snapshot, report::status)
}
