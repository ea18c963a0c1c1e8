//! Version 1 of what the agent and the daemon exchange. `docs/architecture.md` has the format.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::{Buf, BufMut};
use enforcer_ebpf::maps::{Activity, NAME_BYTES};
use enforcer_ebpf::pressure::PATIENCE;

use crate::model::*;

/// Another version gets another socket, so that an agent outlives any upgrade of the daemon.
pub const SOCKET: &str = "agent-v1.sock";
/// The agent starts a new frame at a quarter of this.
pub const MAX_REPORT_BYTES: usize = 128 << 10;

/// What Kafka calls software that has not named itself.
const UNKNOWN_SOFTWARE: &str = "unknown";

fn text<'a>(frame: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = frame.try_get_u16().ok()?;
    frame.split_off(..usize::from(len))
}

/// Cut as the kernel cuts it, so that a rule matches alike on every listener.
fn name(frame: &mut &[u8]) -> Option<Name> {
    text(frame).map(|bytes| Name::from_wire(&bytes[..bytes.len().min(NAME_BYTES)]))
}

fn given(name: Name) -> Option<Name> {
    (!name.raw().is_empty()).then_some(name)
}

/// From Kafka's `local:port-peer:port-n`. An IPv6 address has no brackets, and may have a scope.
fn endpoints(id: &str) -> Option<Endpoints> {
    let socket = |text: &str| {
        let (host, port) = text.rsplit_once(':')?;
        let ip: IpAddr = host.split('%').next()?.parse().ok()?;
        Some(SocketAddr::new(ip.to_canonical(), port.parse().ok()?))
    };
    let mut parts = id.split('-');
    Some(Endpoints { local: socket(parts.next()?)?, peer: socket(parts.next()?)? })
}

/// None if the frame is malformed.
pub fn report(mut frame: &[u8]) -> Option<Report> {
    let frame = &mut frame;
    let (session, is_closed) = (Session(frame.try_get_u64().ok()?), frame.try_get_u8().ok()? != 0);
    let (id, user) = (str::from_utf8(text(frame)?).ok()?, Name::from_wire(text(frame)?));
    let (client_id, software, version) = (name(frame)?, name(frame)?, name(frame)?);
    let identity = Identity {
        user: given(user),
        client_id: Some(client_id),
        software: given(software)
            .filter(|software| software.raw() != UNKNOWN_SOFTWARE)
            .map(|software| format!("{} {}", software.raw(), version.raw()).as_str().into()),
        sni: None,
    };
    let mut deeds = Vec::new();
    while frame.has_remaining() {
        deeds.extend(deed(frame)?);
    }
    Some(Report { session, endpoints: endpoints(id), is_closed, identity, deeds })
}

/// The inner option is none for one that tells nothing, such as a request for no topic.
fn deed(frame: &mut &[u8]) -> Option<Option<Deed>> {
    let (activity, named) = (Activity(frame.try_get_u8().ok()?.into()), name(frame)?);
    let id = frame.try_get_u128().ok().map(|id| (id != 0).then(|| TopicId(id.to_be_bytes())))?;
    let topic = id.map(TopicRef::Id).or(given(name(frame)?).map(TopicRef::Name));
    let partition = frame.try_get_i32().ok()?.try_into().ok();
    let mut number = || frame.try_get_i64().ok().map(|number| u64::try_from(number).ok());
    // No link carries more between two reports, and no sum of these overflows.
    let bytes = Bytes(number()?.unwrap_or(0).min(1 << 40));
    let progress = Progress { bytes, offset: number()?, watermark: number()? };
    let subject = topic.map(|topic| Subject { topic, partition });
    Some(match activity {
        Activity::PRODUCE => subject.map(|one| Deed::Partition(Direction::Produce, one, progress)),
        Activity::FETCH => subject.map(|one| Deed::Partition(Direction::Fetch, one, progress)),
        Activity::GROUP => given(named).map(|group| Deed::Group(group, subject)),
        Activity::NAMING => id.zip(given(named)).map(|(id, name)| Deed::Naming(id, name)),
        _ => None,
    })
}

pub fn put_order(order: &Order, out: &mut Vec<u8>) {
    let narrow = |number: u128| number.min(i32::MAX as u128) as i32;
    let millis =
        |time: Option<Duration>| narrow(time.unwrap_or_default().as_micros().div_ceil(1000));
    let start = out.len();
    out.put_u8(0);
    match *order {
        Order::Pulse { first_fetch, leisure } => {
            out.put_u8(1);
            out.put_i32(first_fetch.map_or(0, |bytes| narrow(bytes.0.into())));
            out.put_i32(millis(Some(leisure)));
        }
        Order::Place(session, class) => {
            out.put_u8(2);
            out.put_u64(session.0);
            out.put_i32(class.map_or(-1, |class| class.0 as i32));
        }
        Order::Terms(class, direction, Pressure { fetch_bytes, throttle, .. }) => {
            let limit = throttle.map_or(Rate::ZERO, |throttle| throttle.limit);
            out.put_u8(3);
            out.put_u32(class.0);
            out.put_u8((direction == Direction::Fetch).into());
            out.put_i32(fetch_bytes.map_or(i32::MAX, |bytes| narrow(bytes.0.into())));
            out.put_i32(millis(throttle.and_then(|throttle| throttle.wait)));
            out.put_i32(millis(throttle.and_then(|throttle| throttle.debt)));
            out.put_u64(limit.0);
            out.put_u64(limit.during(Duration::from_nanos(PATIENCE)).0);
        }
    }
    out[start] = (out.len() - start - 1) as u8;
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn frame(id: &str, names: [&str; 4], deeds: &[(u8, &str, u128, &str, i32, i64)]) -> Vec<u8> {
        let mut out = [7u64.to_be_bytes().as_slice(), &[0]].concat();
        let text = |out: &mut Vec<u8>, text: &str| {
            out.put_u16(text.len() as u16);
            out.put(text.as_bytes());
        };
        [id].iter().chain(&names).for_each(|one| text(&mut out, one));
        for &(activity, name, id, topic, partition, bytes) in deeds {
            out.put_u8(activity);
            text(&mut out, name);
            out.put_u128(id);
            text(&mut out, topic);
            out.put_i32(partition);
            [bytes, 5, -1].iter().for_each(|number| out.put_i64(*number));
        }
        out
    }

    #[test]
    fn connection_ids_of_both_kafkas_give_endpoints() {
        for (id, expected) in [
            ("10.0.0.1:9093-10.0.0.2:5000-12", Some("10.0.0.2:5000")),
            ("10.0.0.1:9093-10.0.0.2:5000-3-12", Some("10.0.0.2:5000")),
            ("fe80:0:0:0:0:0:0:1%2:9093-fe80:0:0:0:0:0:0:2%2:5000-0", Some("[fe80::2]:5000")),
            ("internal", None),
        ] {
            let peer = endpoints(id).map(|ends| ends.peer.to_string());
            assert_eq!(peer.as_deref(), expected);
        }
    }

    #[test]
    fn a_report_tells_who_and_what() {
        let deeds = [
            (1, "", 0, "t", 3, 90),
            (9, "", 0, "", 0, 0),
            (2, "g", 0, "", -1, 0),
            (3, "t", 1, "", -1, 0),
        ];
        let report = report(&frame("", ["CN=a,O=b", "", "unknown", "unknown"], &deeds)).unwrap();
        let (user, client_id) = (Some("CN=a,O=b".into()), Some("".into()));
        assert_eq!(report.identity, Identity { user, client_id, ..Identity::default() });
        let subject = Subject { topic: TopicRef::Name("t".into()), partition: Some(3) };
        let progress = Progress { bytes: Bytes(90), offset: Some(5), watermark: None };
        let expected = [
            Deed::Partition(Direction::Fetch, subject, progress),
            Deed::Group("g".into(), None),
            Deed::Naming(TopicId(1u128.to_be_bytes()), "t".into()),
        ];
        assert_eq!(report.deeds, expected);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_cut_report_is_refused_or_lacks_whole_deeds(
            names in prop::array::uniform4(".{0,20}"),
            topics in prop::collection::vec(".{1,20}", 0..5),
            cut in 1..200usize,
        ) {
            let deeds: Vec<_> = topics.iter().map(|topic| (0, "", 0, topic.as_str(), 0, 1)).collect();
            let bytes = frame("id", names.each_ref().map(String::as_str), &deeds);
            let whole = report(&bytes).unwrap();
            prop_assert_eq!(whole.deeds.len(), topics.len());
            if let Some(part) = report(&bytes[..bytes.len().saturating_sub(cut)]) {
                prop_assert!(part.deeds.len() < topics.len() && whole.deeds.starts_with(&part.deeds));
                prop_assert_eq!(part.identity, whole.identity);
            }
        }
    }
}
