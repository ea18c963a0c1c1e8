//! The metrics in a real Prometheus, and `top` in a real terminal.

use std::net::TcpStream;

use anyhow::{Context, Result};
use enforcer_lab::broker::PORT_V4;
use enforcer_lab::clock::wait_for;
use enforcer_lab::crowd::Crowd;
use enforcer_lab::enforcer::{self, Enforcer, refusal};
use enforcer_lab::lab::{BROKER_V4, Lab, Link};
use enforcer_lab::prometheus::{METRICS, PORT, Prometheus, REPOSITORY, get, promtool};
use enforcer_lab::streams::{Streams, both_ways};
use enforcer_lab::terminal::Terminal;
use enforcer_user::model::Direction::Produce;
use serde_json::Value;

use crate::assert_near;

const CLASSES: &str = r#"
  - { name: 'p"ay', limit: 6 MB/s, classes: [{ name: a, match: { source: 10.77.1.2 }, reservation: 2 MB/s }] }
  - { name: default, each: { limit: 100 kB/s } }"#;

fn the_dashboard_has_data(prometheus: &Prometheus) -> Result<()> {
    let text = std::fs::read_to_string(format!("{REPOSITORY}/configs/grafana/dashboard.json"))?;
    let values = [
        ("$instance", ".+"),
        ("$class", ".+"),
        ("$direction", "produce"),
        ("$__rate_interval", "4s"),
        ("$__range", "1m"),
    ];
    let dashboard: Value = serde_json::from_str(
        &values.iter().fold(text, |text, (name, value)| text.replace(name, value)),
    )?;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let targets = list(&dashboard["panels"]).into_iter().flat_map(|panel| list(&panel["targets"]));
    let mut queries: Vec<_> =
        targets.filter_map(|target| Some(target["expr"].as_str()?.to_owned())).collect();
    let of_variable = |variable: Value| {
        let (series, label) =
            variable["query"].as_str()?.strip_prefix("label_values(")?.rsplit_once(", ")?;
        Some(format!("count by ({} ({series})", label))
    };
    queries.extend(list(&dashboard["templating"]["list"]).into_iter().filter_map(of_variable));
    assert!(queries.len() > 20);
    for query in queries {
        assert!(!prometheus.query(&query)?.is_empty(), "{query}");
    }
    Ok(())
}

fn top_can_be_read_and_walked(lab: &Lab) -> Result<()> {
    assert!(refusal(&mut enforcer::command(lab, &["top"])?).contains("needs a terminal"));
    let terminal = Terminal::top(lab, (80, 24), false)?;
    let screen = terminal.await_text("held back by its own limit")?;
    let row = screen.lines().find(|line| line.starts_with("> p\"ay")).context(screen.clone())?;
    assert!(
        ["█", "]", "2 MB/s", "6 MB/s", "limit"].iter().all(|part| row.contains(part)),
        "{screen}"
    );
    let escapes = terminal.coloured()?;
    assert!(!["[32m", "[33m", "[38;"].iter().any(|colour| escapes.contains(colour)), "{escapes:?}");
    terminal.resize((130, 30))?;
    terminal.await_text("QUEUE")?;
    let crowd = Crowd { connections: 3, topics: 1, classes: 1, interval: 0.2, churn: None };
    crowd.during(lab, |_| {
        [("Enter", "app0x"), ("t", "t0-0"), ("Escape", "HELD BY")].into_iter().try_for_each(
            |(key, text)| {
                terminal.press(key)?;
                terminal.await_text(text).map(drop)
            },
        )
    })?;
    terminal.resize((80, 24))?;
    terminal.press("q")?;
    let screen = terminal.await_text("icanon")?;
    assert!(screen.contains("ended with 0") && !screen.contains("-icanon"), "{screen}");
    Ok(())
}

#[test]
fn prometheus_and_top_show_who_is_held_back_and_why() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let config = enforcer::config(&lab, CLASSES)? + METRICS;
    let (enforcer, prometheus) = (Enforcer::with_config(&lab, &config)?, Prometheus::start(&lab)?);
    let _paying = both_ways(&lab, None)?;
    let _slow =
        Streams::start(&lab, Some(lab.source(3)?), (BROKER_V4, PORT_V4).into(), Produce, 1)?;
    promtool(&lab, &["check", "config", "configs/prometheus/prometheus.yaml"], "")?;
    promtool(&lab, &["test", "rules", "tests/alerts.test.yaml"], "")?;
    top_can_be_read_and_walked(&lab)?;

    let _stalled = lab.broker.enter(|| {
        Ok((0..100)
            .map(|_| TcpStream::connect(("127.0.0.1", PORT)))
            .collect::<Result<Vec<_>, _>>()?)
    })?;
    assert_eq!(get(&lab, PORT, "/healthz")?, (200, "ok\n".into()));
    promtool(&lab, &["check", "metrics"], &get(&lab, PORT, "/metrics")?.1)?;
    wait_for("some scrapes", 30.0, || {
        Ok(prometheus.query("sum_over_time(up[5s]) > 7").is_ok_and(|up| !up.is_empty()))
    })?;
    for (query, expected) in [
        (
            r#"sum(rate(kafka_enforcer_class_bytes_total{class='p"ay/a', direction="fetch"}[4s]))"#,
            6e6,
        ),
        (r#"rate(kafka_enforcer_unidentified_bytes_total{direction="fetch"}[4s])"#, 6e6),
        (
            r#"rate(kafka_enforcer_class_held_back_seconds_total{class='p"ay/a', direction="fetch", reason="parent_limit"}[4s])"#,
            1.0,
        ),
        (
            r#"rate(kafka_enforcer_class_held_back_seconds_total{class="default/10.77.1.3", direction="produce", reason="own_limit"}[4s])"#,
            1.0,
        ),
        (
            r#"sum(max_over_time(kafka_enforcer_class_connections_near_timeout{parent=""}[4s]))"#,
            1.0,
        ),
    ] {
        assert_near(query, *prometheus.query(query)?.first().context(query)?, expected, 0.45);
    }
    the_dashboard_has_data(&prometheus)?;

    // The first address is not this machine's.
    let hash = enforcer.status()?.configuration.hash;
    enforcer::save(&lab, &config.replace("127.0.0.1", "10.77.2.99"))?;
    assert!(refusal(&mut enforcer::command(&lab, &["reload"])?).contains("cannot serve `metrics`"));
    wait_for("the failure", 5.0, || {
        Ok(get(&lab, PORT, "/metrics")?.1.contains("last_reload_successful 0"))
    })?;
    enforcer::save(&lab, &config.replace("127.0.0.1", "0.0.0.0"))?;
    enforcer.ask(&["reload"])?;
    assert_ne!(enforcer.status()?.configuration.hash, hash);
    assert_eq!(get(&lab, PORT, "/other")?.0, 404);
    wait_for("a fault", 20.0, || {
        lab.broker.run("tc qdisc replace dev eth0 root handle 1: pfifo")?;
        Ok(get(&lab, PORT, "/healthz")?.0 == 503)
    })
}
