//! From a YAML file to a [`Policy`], or to one message that says what is wrong and where.

mod file;
mod lint;
mod overrides;
mod place;
mod protect;
mod rate;
mod rules;
mod scalar;
mod schema;
mod system;
mod terms;
mod tree;
mod validate;
mod write;
mod yaml;

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use crate::model::{Policy, Rate, stable_hash};
use place::Problem;
pub use rules::{network, without_principal_type};
pub use schema::schema;
pub use write::write_classes;

/// Several times what the largest allowed tree needs.
const MAX_FILE_BYTES: u64 = 2 << 20;

#[derive(Debug)]
pub struct Config {
    pub policy: Policy,
    /// What is allowed but probably not meant.
    pub warnings: Vec<String>,
    pub source: Source,
}

/// A file as it was read. Overrides apply to this, whatever is on the disk by then.
#[derive(Debug)]
pub struct Source {
    file: file::File,
    /// All but its classes, as YAML.
    pub head: String,
    pub hash: u64,
}

/// What an interface's driver says of its speed, for `capacity: auto`.
pub type SpeedOf = fn(&str) -> Option<Rate>;

pub fn load(path: &Path, speed_of: SpeedOf) -> Result<Config> {
    let name = path.display().to_string();
    let file = std::fs::File::open(path).with_context(|| format!("cannot read {name}"))?;
    parse_on(&read_text(file, &name)?, speed_of).map_err(|message| anyhow!("{name}: {message}"))
}

pub fn read_text(input: impl Read, name: &str) -> Result<String> {
    let mut bytes = Vec::new();
    input
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{name} is larger than the limit of 2 MiB");
    String::from_utf8(bytes).map_err(|_| anyhow!("{name} is not UTF-8 text: save it as UTF-8"))
}

/// As on a machine that has no such interface.
pub fn parse(text: &str) -> Result<Config, String> {
    parse_on(text, |_| None)
}

pub fn parse_on(text: &str, speed_of: SpeedOf) -> Result<Config, String> {
    let text = text.trim_start_matches('\u{feff}');
    let located = |problem: Problem| problem.describe(yaml::line_of(text, &problem.place));
    let document = yaml::document(text)?;
    yaml::check_names(text, &document).map_err(located)?;
    let mut file = yaml::typed(&document).map_err(located)?;
    validate::fill_in_speed(&mut file, speed_of);
    let policy = validate::policy(&file).map_err(located)?;

    let hash = stable_hash(serde_json::to_vec(&document).map_err(|error| error.to_string())?) >> 16;
    let mut head = document;
    head.as_mapping_mut().map(|keys| keys.shift_remove("classes"));
    let head = serde_yaml::to_string(&head).map_err(|error| error.to_string())?;
    let source = Source { file, head, hash };
    Ok(Config { warnings: lint::warnings(&policy), policy, source })
}

#[cfg(test)]
mod tests;
