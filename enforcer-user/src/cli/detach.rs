use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::Format;
use crate::daemon::control::{self, Request};
use crate::daemon::state_dir;
use crate::kernel;

#[derive(Serialize)]
struct Outcome {
    detached: Vec<String>,
}

pub fn run(state_dir: &Path, format: &Format) -> Result<()> {
    let detached = match control::call(state_dir, &Request::Detach)? {
        Some(interface) => vec![interface],
        None => {
            // Where this directory's daemon is known, another's work is left alone.
            let own = state_dir::interface(state_dir);
            let cleaned = kernel::remove_leftovers(|name| {
                name.is_none() || own.is_none() || name == own.as_deref()
            })?;
            state_dir::forget_interface(state_dir);
            cleaned
        }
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
