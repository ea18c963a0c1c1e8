//! Slower, never failed: real clients in classes that pacing alone would starve.

use anyhow::Result;
use enforcer_lab::broker::{PORT_V4, Setup};
use enforcer_lab::clock::{now, wait_for};
use enforcer_lab::enforcer::{self, Enforcer};
use enforcer_lab::security::Security::{Certificate, Sasl, SaslTls};
use enforcer_lab::slow::{Hold, Stage};
use enforcer_lab::wire::{self, RawClient};
use enforcer_user::model::Direction::Fetch;
use kafka_protocol::messages::MetadataRequest;

use crate::assert_near;

/// One frame passes ahead of the limit and is stamped with its debt. A client that does not wait
/// gets no second one until that is paid, and its other requests stay prompt.
fn credit_is_given_once(stage: &Stage) -> Result<()> {
    stage.jvm.create_topic("large", 1, true)?;
    let mut client = RawClient::connect(&stage.lab, PORT_V4, "first")?;
    wait_for("the topic's leader", 30.0, || {
        Ok(wire::is_accepted(&client.ask(12, &wire::produce(&[("large", b"x")]))?))
    })?;
    let enforcer = Enforcer::start(
        &stage.lab,
        "[{ name: slow, match: { client_id: slow }, limit: 100 kB/s }]",
    )?;
    let connect = || RawClient::connect(&stage.lab, PORT_V4, "slow");
    let (mut client, mut other) = (connect()?, connect()?);
    client.ask(12, &MetadataRequest::default())?;
    wait_for("its class", 5.0, || Ok(enforcer.class("slow")?.connections == 1))?;

    let (start, request) = (now(), wire::produce(&[("large", &vec![7; 800_000])]));
    let throttle = client.ask(12, &request)?.throttle_time_ms;
    other.ask(12, &MetadataRequest::default())?;
    assert!(now() - start < 3.0, "the first frame took {} s", now() - start);
    assert_near("the throttle time", throttle.into(), 7500.0, 0.3);
    assert!(wire::is_accepted(&client.ask(12, &request)?));
    assert!((6.5..14.0).contains(&(now() - start)), "both frames took {} s", now() - start);
    wait_for("both frames in `status`", 5.0, || {
        Ok(enforcer.class("slow")?.directions.produce.credit.0 > 1_000_000)
    })?;
    enforcer.stop()
}

fn attach_the_agent(stage: &Stage) -> Result<()> {
    let config = enforcer::with_tls(&enforcer::config(&stage.lab, "[]")?);
    let enforcer = Enforcer::with_config(&stage.lab, &config)?;
    assert!(enforcer.ask(&["status"])?.contains("has TLS and no agent"));
    // The second time changes nothing.
    for _ in 0..2 {
        enforcer.ask(&["attach-agent", "--jar", &enforcer_lab::setting("LAB_AGENT")?])?;
    }
    let status = enforcer.status()?;
    assert!(status.agents.len() == 1 && status.tls.iter().all(|one| one.has_agent), "{status:?}");
    enforcer.stop()
}

#[test]
fn slow_clients_get_their_rate_and_do_not_fail() -> Result<()> {
    let stage = Stage::new(Setup::default())?;
    let trickle = stage.trickle(8)?;
    let is_paced = (4.0..14.0).contains(&trickle.seconds) && trickle.throttle_millis > 0;
    assert!(
        is_paced && trickle.neighbour_seconds < 3.0 && trickle.faults.is_empty(),
        "{trickle:?}"
    );
    credit_is_given_once(&stage)?;

    for reader in stage.run(Hold::Tls, &[(SaslTls, Fetch)], 25.0)? {
        assert!(reader.counts.bytes > 0, "{reader:?}");
    }
    attach_the_agent(&stage)?;
    for reader in stage.run(Hold::Limit, &[(Sasl, Fetch), (Certificate, Fetch)], 20.0)? {
        let is_calm = reader.counts.errors == 0 && reader.reconnects == 0;
        assert!((0.3..1.3).contains(&reader.rate) && is_calm, "{reader:?}");
    }
    let rotation = stage.rotation(8.0)?;
    assert!(rotation.rate < 1.5 && rotation.neighbour > 0.8, "{rotation:?}");
    Ok(())
}
