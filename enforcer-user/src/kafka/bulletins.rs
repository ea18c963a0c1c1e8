//! Format 1 of the usage topic's records. `docs/architecture.md` describes it.
//!
//! A later release may add fields at the end, which this one skips.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{BrokerId, Bulletin, Bytes, Demand, PathHash, PerDirection, Rate, Want};

const MAGIC: [u8; 3] = *b"KE\x01";
const WANTS: [Want; 4] = [Want::Content, Want::Crowded, Want::Short, Want::Limited];
/// No link carries more, and no sum of such rates overflows.
const MAX_RATE: u64 = 1 << 44;
const MAX_INTERVAL: Duration = Duration::from_secs(120);
/// Twice the classes that a file can have.
const MAX_DEMANDS: usize = 8192;
/// A batch's header and its record's.
const BATCH_BYTES: u64 = 72;

#[derive(Serialize, Deserialize)]
struct Stored {
    magic: [u8; 3],
    broker: i32,
    position: u64,
    interval_millis: u32,
    configuration: [u8; 8],
    /// For each direction, four times the rate plus the want.
    demands: Vec<([u8; 8], u64, u64)>,
}

pub fn encode(bulletin: &Bulletin) -> Vec<u8> {
    let pack = |Demand { rate, want }| rate.0.min(MAX_RATE) << 2 | want as u64;
    let demand = |(path, both): &(PathHash, PerDirection<Demand>)| {
        (path.0.to_be_bytes(), pack(both.produce), pack(both.fetch))
    };
    let stored = Stored {
        magic: MAGIC,
        broker: bulletin.broker.0,
        position: bulletin.position,
        interval_millis: bulletin.interval.as_millis() as u32,
        configuration: bulletin.configuration.to_be_bytes(),
        demands: bulletin.demands.iter().map(demand).collect(),
    };
    postcard::to_vec(&stored).expect("a vector has room")
}

/// What it takes in the topic.
pub fn size(bulletin: &Bulletin) -> Bytes {
    Bytes(encode(bulletin).len() as u64 + BATCH_BYTES)
}

/// None if it is malformed, or of another format.
pub fn decode(bytes: &[u8]) -> Option<Bulletin> {
    let (stored, _later_fields) = postcard::take_from_bytes::<Stored>(bytes).ok()?;
    let unpack = |packed: u64| {
        (packed >> 2 <= MAX_RATE)
            .then(|| Demand { rate: Rate(packed >> 2), want: WANTS[packed as usize & 3] })
    };
    let demand = |(path, produce, fetch)| {
        let both = PerDirection { produce: unpack(produce)?, fetch: unpack(fetch)? };
        Some((PathHash(u64::from_be_bytes(path)), both))
    };
    let interval = Duration::from_millis(stored.interval_millis.into());
    if stored.magic != MAGIC || interval > MAX_INTERVAL || stored.demands.len() > MAX_DEMANDS {
        return None;
    }
    Some(Bulletin {
        broker: BrokerId(stored.broker),
        position: stored.position,
        interval,
        configuration: u64::from_be_bytes(stored.configuration),
        demands: stored.demands.into_iter().map(demand).collect::<Option<_>>()?,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FORMAT_1: &[u8] =
        b"KE\x01\x06\xac\x02\xc8\x01\0\0\0\0\0\0\0\x09\x01\0\0\0\0\0\0\0\x07\xa3\x1f\x15";

    #[test]
    fn format_1_stays_as_it_is() {
        let produce = Demand { rate: Rate(1000), want: Want::Limited };
        let fetch = Demand { rate: Rate(5), want: Want::Crowded };
        let bulletin = Bulletin {
            broker: BrokerId(3),
            position: 300,
            interval: Duration::from_millis(200),
            configuration: 9,
            demands: vec![(PathHash(7), PerDirection { produce, fetch })],
        };
        assert_eq!(encode(&bulletin), FORMAT_1);
        assert_eq!(decode(&[FORMAT_1, b"later"].concat()), Some(bulletin));
        assert!((0..FORMAT_1.len()).all(|len| decode(&FORMAT_1[..len]).is_none()));
        assert_eq!(decode(&[b"KE\x02", &FORMAT_1[3..]].concat()), None);
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn what_is_accepted_can_be_written_again(at in 0..FORMAT_1.len(), noise: Vec<u8>) {
            let bytes = [&FORMAT_1[..at], &noise, &FORMAT_1[at..]].concat();
            if let Some(bulletin) = decode(&bytes) {
                prop_assert_eq!(decode(&encode(&bulletin)), Some(bulletin));
            }
        }
    }
}
