use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{Format, block_on};
use crate::daemon::control::{self, Request};
use crate::kernel;

#[derive(Serialize)]
struct Outcome {
    detached: Vec<String>,
}

pub fn run(state_dir: &Path, format: &Format) -> Result<()> {
    let detached = match control::call(state_dir, &Request::Detach)? {
        Some(interface) => vec![interface],
        None => block_on(kernel::remove_leftovers())?,
    };
    ensure!(
        !detached.is_empty(),
        "nothing to detach: no daemon answers in {}, and none has left anything on an interface here",
        state_dir.display()
    );
    format.print(&Outcome { detached }, |outcome| {
        format!("detached from {}\n", outcome.detached.join(", "))
    })
}
