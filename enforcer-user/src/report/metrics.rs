//! A snapshot in Prometheus's text format.

use anyhow::Result;
use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

use crate::model::*;

type Labels = Vec<(&'static str, String)>;
/// A series: the labels that it adds, and its value.
type Point = (Labels, f64);

/// These have a series from the start, so that their first seconds are not lost to `rate()`.
const USUAL_REASONS: [Reason; 3] = [Reason::OwnLimit, Reason::ParentLimit, Reason::LinkFull];

fn plain(value: f64) -> [Point; 1] {
    [(Vec::new(), value)]
}

fn labelled(name: &'static str, label: impl ToString, value: f64) -> Point {
    (vec![(name, label.to_string())], value)
}

fn class_labels(class: &ClassStatus) -> Labels {
    vec![("class", class.path.clone()), ("parent", class.parent.clone().unwrap_or_default())]
}

struct Page<'a> {
    snapshot: &'a Snapshot,
    text: String,
}

impl Page<'_> {
    /// A name that ends in `_total` is a counter's.
    fn add(
        &mut self,
        name: &str,
        help: &str,
        points: impl IntoIterator<Item = Point>,
    ) -> Result<()> {
        let is_counter = name.ends_with("_total");
        let label = |(name, value): (&str, String)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value);
            pair
        };
        let metric = |(labels, value): Point| {
            let mut metric = Metric::from_label(labels.into_iter().map(label).collect());
            let (mut counter, mut gauge) = (Counter::default(), Gauge::default());
            counter.set_value(value);
            gauge.set_value(value);
            if is_counter {
                metric.set_counter(counter)
            } else {
                metric.set_gauge(gauge)
            }
            metric
        };
        let mut family = MetricFamily::default();
        family.set_name(format!("kafka_enforcer_{name}"));
        family.set_help(help.into());
        family.set_field_type(if is_counter { MetricType::COUNTER } else { MetricType::GAUGE });
        family.set_metric(points.into_iter().map(metric).collect());
        if !family.get_metric().is_empty() {
            TextEncoder.encode_utf8(&[family], &mut self.text)?;
        }
        Ok(())
    }

    fn by_direction(
        &mut self,
        name: &str,
        help: &str,
        value: impl Fn(Direction) -> u64,
    ) -> Result<()> {
        self.add(
            name,
            help,
            Direction::BOTH.map(|one| labelled("direction", one, value(one) as f64)),
        )
    }

    /// For each class and direction.
    fn of_traffic<P: IntoIterator<Item = Point>>(
        &mut self,
        name: &str,
        help: &str,
        points: impl Fn(&Traffic) -> P,
    ) -> Result<()> {
        let all =
            self.snapshot.classes.iter().flat_map(|class| Direction::BOTH.map(|one| (class, one)));
        let points = all.flat_map(|(class, direction)| {
            points(&class.directions[direction]).into_iter().map(move |(more, value)| {
                let mut labels = class_labels(class);
                labels.extend([("direction", direction.to_string())].into_iter().chain(more));
                (labels, value)
            })
        });
        self.add(&format!("class_{name}"), help, points)
    }

    fn classes(&mut self) -> Result<()> {
        self.of_traffic(
            "bytes_total",
            "Payload: green within the reservation, yellow borrowed, red over a limit.",
            |one| {
                let Colours { green, yellow, red } = one.bytes;
                [("green", green), ("yellow", yellow), ("red", red)]
                    .map(|(colour, bytes)| labelled("colour", colour, bytes.0 as f64))
            },
        )?;
        self.of_traffic(
            "reservation_bytes_per_second",
            "What the class can always have on this broker.",
            |one| plain(one.reservation.0 as f64),
        )?;
        self.of_traffic(
            "limit_bytes_per_second",
            "The most that it may have on this broker, if it has a limit.",
            |one| one.limit.map(|limit| (Vec::new(), limit.0 as f64)),
        )?;
        self.of_traffic(
            "queue_delay_seconds",
            "How long a packet waits in its queue, or in the longest below it.",
            |one| plain(one.queue_delay_seconds),
        )?;
        self.of_traffic(
            "held_back_seconds_total",
            "Time in which it, or something in it, got less than it wanted.",
            |one| {
                let unseen = USUAL_REASONS
                    .into_iter()
                    .filter(|reason| !one.held_back_seconds.contains_key(reason));
                let all = one
                    .held_back_seconds
                    .clone()
                    .into_iter()
                    .chain(unseen.map(|reason| (reason, 0.0)));
                Vec::from_iter(all.map(|(reason, seconds)| labelled("reason", reason, seconds)))
            },
        )?;
        self.of_traffic(
            "below_reservation_seconds_total",
            "Time in which it wanted more, and got under 90% of its reservation.",
            |one| plain(one.below_reservation_seconds),
        )?;
        self.of_traffic(
            "connections_near_timeout",
            "Busy connections so slow that a client at its defaults may time out.",
            |one| plain(one.near_timeout.into()),
        )?;
        self.of_traffic("dropped_packets_total", "Packets that found its queue full.", |one| {
            plain(one.drops as f64)
        })?;
        self.of_traffic(
            "disconnects_total",
            "Connections that were reset for being over a limit, once there are any.",
            |one| (one.disconnects > 0).then(|| (Vec::new(), one.disconnects as f64)),
        )?;
        let classes = &self.snapshot.classes;
        self.add(
            "class_requests_total",
            "Requests.",
            classes.iter().map(|one| (class_labels(one), one.directions.produce.requests as f64)),
        )?;
        let limits = classes
            .iter()
            .filter_map(|one| Some((class_labels(one), one.frequencies.request_rate?.into())));
        self.add("class_request_limit_per_second", "Its request_rate, if it has one.", limits)?;
        self.add(
            "class_weight",
            "Its share of the spare, against its siblings.",
            classes.iter().map(|one| (class_labels(one), one.weight.into())),
        )?;
        self.add(
            "class_connections",
            "Open connections.",
            classes.iter().map(|one| (class_labels(one), one.connections as f64)),
        )
    }

    fn daemon(&mut self) -> Result<()> {
        let Snapshot { link, unidentified, configuration, health, overrides, mode, .. } =
            self.snapshot;
        self.by_direction(
            "link_capacity_bytes_per_second",
            "The link's speed, as configured.",
            |one| link[one].capacity.0,
        )?;
        self.by_direction(
            "link_usable_bytes_per_second",
            "The payload that classes can reserve.",
            |one| link[one].usable.0,
        )?;
        self.by_direction(
            "unidentified_bytes_total",
            "Payload of clients that have shown no client id, user or topic.",
            |one| unidentified[one].0,
        )?;
        let troubles =
            health.troubles.iter().map(|(kind, count)| labelled("kind", kind, *count as f64));
        self.add("troubles_total", "What did not go as it should.", troubles)?;
        let reloads =
            [("success", configuration.reloads), ("failure", configuration.failed_reloads)];
        self.add(
            "config_reloads_total",
            "Reloads of the file.",
            reloads.map(|(result, count)| labelled("result", result, count as f64)),
        )?;
        self.add(
            "build_info",
            "The daemon's version.",
            [labelled("version", env!("CARGO_PKG_VERSION"), 1.0)],
        )?;
        let BrokerCondition { latency, disk } = self.snapshot.broker;
        let watched = [
            (
                "broker_latency_seconds",
                "How long the broker takes to answer producers.",
                latency.map(|one| one.seconds),
            ),
            (
                "broker_borrowing_bytes_per_second",
                "What that leaves to borrow in each direction, while it is less than the link.",
                latency.and_then(|one| Some(one.borrowing?.0 as f64)),
            ),
            (
                "disk_free_bytes",
                "Of the volume that is closest to its watermarks.",
                disk.map(|one| one.volume.free.0 as f64),
            ),
            (
                "disk_room_ratio",
                "From 1 at the slow watermark to 0 at the stop.",
                disk.map(|one| one.room),
            ),
        ];
        watched.into_iter().try_for_each(|(name, help, value)| {
            self.add(name, help, value.into_iter().flat_map(plain))
        })?;
        let gauges = [
            ("config_hash", "A hash of the file in force.", configuration.hash),
            (
                "config_last_reload_successful",
                "Whether the last reload succeeded.",
                (!configuration.last_reload_failed).into(),
            ),
            (
                "enforcing",
                "1 in the mode enforce, and 0 in observe.",
                (*mode == Mode::Enforce).into(),
            ),
            (
                "overrides",
                "Overrides in force.",
                overrides.iter().filter(|one| one.suspended.is_none()).count() as u64,
            ),
            ("faults", "What is amiss now, and could not be repaired.", health.faults.len() as u64),
            ("agents", "Brokers whose agents are connected.", self.snapshot.agents.len() as u64),
            (
                "unnamed_topics",
                "Topic ids in use that no topic rule can match.",
                self.snapshot.unnamed_topics as u64,
            ),
        ];
        gauges
            .into_iter()
            .try_for_each(|(name, help, value)| self.add(name, help, plain(value as f64)))
    }
}

pub fn metrics(snapshot: &Snapshot) -> Result<String> {
    let mut page = Page { snapshot, text: String::new() };
    page.classes()?;
    page.daemon()?;
    Ok(page.text)
}
