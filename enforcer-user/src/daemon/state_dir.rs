//! The note of which interface a state directory's daemon has, for when that daemon is gone.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

const NOTE: &str = "interface";

pub fn interface(state_dir: &Path) -> Option<String> {
    fs::read_to_string(state_dir.join(NOTE)).ok().filter(|name| !name.is_empty())
}

pub fn note_interface(state_dir: &Path, name: &str) -> Result<()> {
    fs::write(state_dir.join(NOTE), name)
        .with_context(|| format!("cannot write to {}", state_dir.display()))
}

pub fn forget_interface(state_dir: &Path) {
    let _ = fs::remove_file(state_dir.join(NOTE));
}
