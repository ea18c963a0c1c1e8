//! Rates, amounts and directions.

use std::fmt;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Bytes a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Rate(pub u64);

impl Rate {
    pub const ZERO: Self = Self(0);
    /// More than any link carries.
    pub const UNLIMITED: Self = Self(u64::MAX);

    pub fn of(bytes: Bytes, time: Duration) -> Self {
        Self((u128::from(bytes.0) * 1_000_000_000).checked_div(time.as_nanos()).unwrap_or(0) as u64)
    }

    pub fn scaled(self, numerator: u64, denominator: u64) -> Self {
        Self((u128::from(self.0) * u128::from(numerator) / u128::from(denominator)) as u64)
    }

    pub fn times(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as u64)
    }

    pub fn time_for(self, bytes: Bytes) -> Duration {
        Duration::from_secs_f64(bytes.0 as f64 / self.0.max(1) as f64)
    }

    pub fn during(self, time: Duration) -> Bytes {
        Bytes((u128::from(self.0) * time.as_nanos() / 1_000_000_000) as u64)
    }
}

impl std::ops::Add for Rate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// Stops at zero.
impl std::ops::Sub for Rate {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl std::iter::Sum for Rate {
    fn sum<I: Iterator<Item = Self>>(rates: I) -> Self {
        rates.fold(Self::ZERO, |sum, rate| sum + rate)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/s", Bytes(self.0))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Bytes(pub u64);

impl std::ops::Add for Bytes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// Four significant digits, cut and not rounded: a capacity that is shown can always be reserved.
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let digits = self.0.checked_ilog10().unwrap_or(0);
        let step = 10u64.pow(digits.saturating_sub(3));
        let value = (self.0 / step * step) as f64 / 1000u64.pow(digits / 3) as f64;
        write!(f, "{value} {}B", ["", "k", "M", "G", "T", "P", "E"][digits as usize / 3])
    }
}

/// Named for what clients do: `Produce` is into the broker, and `Fetch` is out of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Produce,
    Fetch,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Produce, Self::Fetch];
}

impl std::str::FromStr for Direction {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "produce" | "in" => Ok(Self::Produce),
            "fetch" | "out" => Ok(Self::Fetch),
            _ => Err(format!("{text:?} is not a direction: write `produce` or `fetch`")),
        }
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Produce => "produce",
            Self::Fetch => "fetch",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerDirection<T> {
    pub produce: T,
    pub fetch: T,
}

impl<T> PerDirection<T> {
    pub fn from_fn(mut make: impl FnMut(Direction) -> T) -> Self {
        Self { produce: make(Direction::Produce), fetch: make(Direction::Fetch) }
    }
}

impl PerDirection<Rate> {
    pub fn total(self) -> Rate {
        self.produce + self.fetch
    }
}

impl<T: Copy + std::ops::Add<Output = T>> std::ops::Add for PerDirection<T> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::from_fn(|direction| self[direction] + other[direction])
    }
}

impl<T> Index<Direction> for PerDirection<T> {
    type Output = T;

    fn index(&self, direction: Direction) -> &T {
        match direction {
            Direction::Produce => &self.produce,
            Direction::Fetch => &self.fetch,
        }
    }
}

impl<T> IndexMut<Direction> for PerDirection<T> {
    fn index_mut(&mut self, direction: Direction) -> &mut T {
        match direction {
            Direction::Produce => &mut self.produce,
            Direction::Fetch => &mut self.fetch,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_print_short_and_never_too_high() {
        let shown =
            [0, 999, 1000, 1024, 20_000_000, 46_139_999, u64::MAX].map(|n| Bytes(n).to_string());
        assert_eq!(shown, ["0 B", "999 B", "1 kB", "1.024 kB", "20 MB", "46.13 MB", "18.44 EB"]);
    }
}
