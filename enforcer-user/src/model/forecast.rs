//! What `check` reports. These types are also its JSON.

use serde::Serialize;

use super::{Bytes, Frequencies, LinkSummary, PerDirection, Rate, Scope};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Forecast {
    pub interface: String,
    pub link: PerDirection<LinkSummary>,
    /// What replication needs in each direction for this broker's produce reservations.
    pub copies: Rate,
    pub classes: Vec<ClassForecast>,
    /// What `protect` does, in words.
    pub protections: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ClassForecast {
    pub path: String,
    pub weight: u32,
    pub priority: i32,
    pub scope: Scope,
    #[serde(rename = "match")]
    pub rules: Vec<String>,
    /// The keys that it is divided by.
    pub each: Vec<String>,
    #[serde(flatten)]
    pub frequencies: Frequencies,
    pub each_frequencies: Frequencies,
    pub warm_up_seconds: Option<f64>,
    pub disconnects: bool,
    #[serde(flatten)]
    pub directions: PerDirection<ShareForecast>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ShareForecast {
    pub reservation: Rate,
    pub limit: Option<Rate>,
    pub soft_limit: Option<Rate>,
    pub burst: Option<Bytes>,
    pub each_limit: Option<Rate>,
    pub all_busy: Rate,
}
