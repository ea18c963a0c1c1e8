//! From a YAML file to a [`Policy`], or to one message that says what is wrong and where.

mod file;
mod lint;
mod place;
mod rate;
mod rules;
mod scalar;
mod system;
mod terms;
mod tree;
mod validate;
mod yaml;

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use crate::model::Policy;
use place::Problem;
pub use rules::{network, without_principal_type};

/// Several times what the largest allowed tree needs.
const MAX_FILE_BYTES: u64 = 2 << 20;

#[derive(Debug)]
pub struct Config {
    pub policy: Policy,
    /// What is allowed but probably not meant.
    pub warnings: Vec<String>,
}

pub fn load(path: &Path) -> Result<Config> {
    let name = path.display();
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{name} is larger than the limit of 2 MiB");
    let text = String::from_utf8(bytes)
        .map_err(|_| anyhow!("{name} is not UTF-8 text: save it as UTF-8"))?;
    parse(&text).map_err(|message| anyhow!("{name}: {message}"))
}

pub fn parse(text: &str) -> Result<Config, String> {
    let text = text.trim_start_matches('\u{feff}');
    let located = |problem: Problem| problem.describe(yaml::line_of(text, &problem.place));
    let document = yaml::document(text)?;
    yaml::check_names(text, &document).map_err(located)?;
    let file = yaml::typed(document).map_err(located)?;
    let policy = validate::policy(&file).map_err(located)?;
    Ok(Config { warnings: lint::warnings(&policy), policy })
}

#[cfg(test)]
mod tests;
