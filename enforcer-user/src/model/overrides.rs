//! What `set` puts in the place of the file's values for a while.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Direction;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    Reservation,
    Weight,
    Limit,
    SoftLimit,
    Mode,
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// Seconds since 1970. Unlike an `Instant`, it means the same to the next daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UnixTime(pub u64);

/// Its JSON is stored, so a later release must read it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Override {
    /// A class's path, or a copy's. None for the mode.
    pub class: Option<String>,
    pub setting: Setting,
    /// None for both.
    pub direction: Option<Direction>,
    /// As it would stand in the file, or `none`.
    pub value: String,
    pub until: UnixTime,
}

impl Override {
    /// Whether it leaves nothing of an `earlier` one.
    pub fn replaces(&self, earlier: &Self) -> bool {
        (&self.class, self.setting) == (&earlier.class, earlier.setting)
            && (self.direction.is_none() || self.direction == earlier.direction)
    }
}

impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.class.iter().try_for_each(|class| write!(f, "`{class}`: "))?;
        self.direction.iter().try_for_each(|direction| write!(f, "{direction} "))?;
        write!(f, "{} {}", self.setting, self.value)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OverrideStatus {
    #[serde(flatten)]
    pub wanted: Override,
    pub seconds_left: u64,
    /// Why it is not in force, since the file has changed.
    pub suspended: Option<String>,
}

/// The answer of `set`: all that there are now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overridden {
    pub overrides: Vec<OverrideStatus>,
    pub warnings: Vec<String>,
}
