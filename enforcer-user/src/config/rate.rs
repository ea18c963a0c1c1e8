//! Rates and amounts as people write them.

use std::str::FromStr;
use std::time::Duration;

use crate::model::{Bytes, Frequency, Rate, Watermark};

/// 8 Tbit/s. It keeps sums and products of rates far from overflow.
const MAX_RATE: f64 = 1e12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrittenRate(pub Rate);

/// A rate, or a percentage of one that depends on where it stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Rate(Rate),
    Percent(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Amount(pub Bytes);

/// A link's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speed {
    Auto,
    Rate(Rate),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrittenFrequency(pub Frequency);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WrittenWatermark(pub Watermark);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time(pub Duration);

/// The number as written, its value, and its unit. `expected` says what `text` should have been.
fn split<'a>(text: &'a str, expected: &str) -> Result<(&'a str, f64, String), String> {
    let text = text.trim();
    let (number, unit) = text.split_at(
        text.find(|c: char| c.is_alphabetic() && c != 'e' || c == '%').unwrap_or(text.len()),
    );
    if number.contains(',') {
        return Err(format!(
            "the comma in {text:?} could mark thousands or decimals: leave it out, or use a point"
        ));
    }
    let number = number.trim();
    let value = number.replace('_', "").parse::<f64>().ok().filter(|value| *value >= 0.0);
    let value = value.ok_or_else(|| format!("{text:?} is not {expected}"))?;
    Ok((number, value, unit.replace(char::is_whitespace, "")))
}

impl FromStr for Part {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, value, unit) = split(text, "a rate, such as `10 MB/s`")?;
        if unit == "%" {
            return (value <= 100.0)
                .then_some(Self::Percent(value))
                .ok_or_else(|| format!("{number}% is more than the whole"));
        }
        let bytes = value * bytes_per_unit(number, &unit)?;
        if bytes > MAX_RATE {
            return Err(format!("{:?} is more than the largest rate, 1000 GB/s", text.trim()));
        }
        Ok(Self::Rate(Rate(bytes.round() as u64)))
    }
}

impl Part {
    pub fn of(self, whole: Rate) -> Rate {
        match self {
            Self::Rate(rate) => rate,
            // Rounded down, so that parts which add up to 100% fit.
            Self::Percent(percent) => whole.scaled((percent * 1e6).round() as u64, 100_000_000),
        }
    }
}

impl FromStr for WrittenRate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse()? {
            Part::Rate(rate) => Ok(Self(rate)),
            Part::Percent(_) => Err("this cannot be a percentage: write a rate".into()),
        }
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const EXPECTED: &str =
            "an amount of bytes, such as `1 MB`: use B, kB, MB, GB, KiB, MiB or GiB";
        let (number, value, unit) = split(text, EXPECTED)?;
        let scale = match unit.as_str() {
            "" => Some(1.0),
            unit if unit.ends_with('B') => bytes_per_unit(number, &format!("{unit}/s")).ok(),
            _ => None,
        };
        let scale = scale.ok_or_else(|| format!("{:?} is not {EXPECTED}", text.trim()))?;
        Ok(Self(Bytes((value * scale).round() as u64)))
    }
}

impl FromStr for Speed {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        text.parse().map(|WrittenRate(rate)| Self::Rate(rate))
    }
}

impl FromStr for WrittenFrequency {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (count, time) = text.split_once('/').unwrap_or((text, "s"));
        let refusal = || {
            format!(
                "{:?} is not a number in a time, such as `500/s`, `30/min` or `10/h`",
                text.trim()
            )
        };
        let (_, count, unit) = split(count, "a number in a time, such as `500/s`")?;
        let seconds = match (unit.as_str(), time.trim()) {
            ("", "s" | "sec") => 1.0,
            ("", "min") => 60.0,
            ("", "h") => 3600.0,
            _ => return Err(refusal()),
        };
        if !Frequency::RANGE.contains(&(count / seconds)) {
            return Err(format!(
                "{:?} is not from 0.001/s to 1000000/s: leave it out for no limit",
                text.trim()
            ));
        }
        Ok(Self((count / seconds).into()))
    }
}

impl FromStr for WrittenWatermark {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match split(text, "free space, such as `15%` or `50 GB`")? {
            (_, percent, unit) if unit == "%" && percent < 100.0 => {
                Ok(Self(Watermark::Percent(percent)))
            }
            (number, _, unit) if unit == "%" => Err(format!("{number}% of a volume is never free")),
            (number, _, unit) if unit.is_empty() => {
                Err(format!("`{number}` could be a percentage or bytes: write `15%` or `50 GB`"))
            }
            _ => text.parse().map(|Amount(bytes)| Self(Watermark::Bytes(bytes))),
        }
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = humantime::parse_duration(text)
            .ok()
            .filter(|time| (1..=3_600_000).contains(&time.as_millis()));
        time.map(Self).ok_or_else(|| {
            format!("{:?} is not a time from 1ms to 1h, such as `20ms` or `30s`", text.trim())
        })
    }
}

fn bytes_per_unit(number: &str, unit: &str) -> Result<f64, String> {
    let (power, letter, rest) = match unit.split_at_checked(1) {
        Some(("k" | "K", rest)) => (1, "k", rest),
        Some(("m" | "M", rest)) => (2, "M", rest),
        Some(("g" | "G", rest)) => (3, "G", rest),
        _ => (0, "", unit),
    };
    let (base, rest) = match rest.strip_prefix('i') {
        Some(rest) if power > 0 => (1024f64, rest),
        _ => (1000f64, rest),
    };
    let scale = base.powi(power);
    // Lower-case `mbps` is megabytes to tc, and megabits to nearly everyone else.
    let is_bps = rest == "bps" && !unit.starts_with(['m', 'g']);
    match rest {
        "" if power == 0 => Ok(1.0),
        "B/s" => Ok(scale),
        _ if is_bps || rest.eq_ignore_ascii_case("bit/s") => Ok(scale / 8.0),
        _ if ["", "b", "b/s", "bps"].contains(&rest.to_lowercase().as_str()) && rest != "B" => {
            Err(format!(
                "`{number} {unit}` could mean bytes or bits: write `{number} {letter}B/s` or `{number} {letter}bit/s`"
            ))
        }
        "B" | "bit" => {
            Err(format!("`{number} {unit}` is an amount, not a rate: write `{number} {unit}/s`"))
        }
        _ => Err(format!(
            "unknown unit {unit:?}: use B/s, kB/s, MB/s, GB/s, KiB/s, MiB/s, GiB/s, kbit/s, Mbit/s, Gbit/s, Mbps or Gbps"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units() {
        for (text, bytes) in [
            ("1500", 1500),
            ("1_000_000", 1_000_000),
            ("1e6", 1_000_000),
            ("12 B/s", 12),
            ("1.5kB/s", 1500),
            ("2 KB/s", 2000),
            ("10\u{a0}MB / s", 10_000_000),
            ("1 GB/s", 1_000_000_000),
            ("1 KiB/s", 1024),
            ("2 MiB/s", 2 << 20),
            ("1 GiB/s", 1 << 30),
            ("8 kbit/s", 1000),
            ("400 Mbit/s", 50_000_000),
            ("400 mbit/s", 50_000_000),
            ("100 Gbps", 12_500_000_000),
        ] {
            assert_eq!(text.parse(), Ok(WrittenRate(Rate(bytes))), "{text}");
        }
    }

    #[test]
    fn amounts() {
        let parsed = ["1500", "64 KiB", "1.5MB", "1 MB/s", "1 Mb", "20ms"].map(str::parse);
        let bytes = parsed.map(|amount| amount.ok().map(|Amount(bytes)| bytes.0));
        assert_eq!(bytes, [Some(1500), Some(65_536), Some(1_500_000), None, None, None]);
    }

    #[test]
    fn refusals() {
        for (text, why) in [
            ("10M", "write `10 MB/s` or `10 Mbit/s`"),
            ("10mb", "write `10 MB/s` or `10 Mbit/s`"),
            ("10 Mb/s", "bytes or bits"),
            ("10 mbps", "bytes or bits"),
            ("10 MBps", "bytes or bits"),
            ("10 MB", "write `10 MB/s`"),
            ("1,5 MB/s", "comma"),
            ("-1 MB/s", "not a rate"),
            ("fast", "not a rate"),
            ("", "not a rate"),
            ("10 MB/h", "unknown unit"),
            ("1e99", "largest"),
            ("10%", "cannot be a percentage"),
            ("101 %", "more than the whole"),
        ] {
            let error = text.parse::<WrittenRate>().unwrap_err();
            assert!(error.contains(why), "{text}: {error}");
        }
    }
}
