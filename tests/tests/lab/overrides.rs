//! `set`, through reloads and restarts.

use anyhow::Result;
use enforcer_lab::clock::wait_for;
use enforcer_lab::enforcer::{self, Enforcer, refusal};
use enforcer_lab::lab::{Lab, Link};
use enforcer_lab::streams::{both_ways, wait_for_rates};
use enforcer_user::model::Mode;
use rustix::process::Signal;

const CLASSES: &str =
    "[{ name: a, match: { source: 10.77.1.2 }, limit: 8 MB/s, reservation: 1 MB/s }]";

#[test]
fn an_override_outlasts_reloads_and_restarts_but_not_its_time() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let (streams, enforcer) = (both_ways(&lab, None)?, Enforcer::start(&lab, CLASSES)?);
    for (args, why) in [
        (&["set", "a", "--limit", "500kB/s"][..], "below its reservation"),
        (&["set", "b", "--weight", "2"], "no class `b`"),
        (&["set", "a", "--clear"], "has no override"),
    ] {
        assert!(refusal(&mut enforcer::command(&lab, args)?).contains(why), "{args:?}");
    }
    // It is the file in force that counts.
    enforcer::save(&lab, "half edited")?;
    enforcer.ask(&["set", "a", "--limit", "2MB/s"])?;
    wait_for_rates(&streams, 1.5..2.5)?;
    assert!(enforcer.ask(&["status"])?.contains("override `a`: limit 2MB/s, for another"));

    enforcer.end(Signal::KILL)?;
    let enforcer = Enforcer::start(&lab, CLASSES)?;
    wait_for_rates(&streams, 1.5..2.5)?;
    enforcer.reload(&CLASSES.replace("1 MB/s", "3 MB/s"))?;
    assert!(enforcer.status()?.overrides[0].suspended.is_some());
    wait_for_rates(&streams, 7.0..9.0)?;
    enforcer.ask(&["set", "a", "--reservation", "none"])?;
    wait_for_rates(&streams, 1.5..2.5)?;

    enforcer.ask(&["set", "--mode", "observe", "--for", "1s"])?;
    assert_eq!(enforcer.status()?.mode, Mode::Observe);
    wait_for("its end", 5.0, || Ok(enforcer.status()?.mode == Mode::Enforce))?;
    wait_for_rates(&streams, 1.5..2.5)?;
    enforcer.ask(&["set", "--mode", "enforce"])?;
    assert_eq!(enforcer.ask(&["set", "--clear-mode"])?.lines().count(), 2);
    enforcer.ask(&["set", "a", "--clear"])?;
    wait_for_rates(&streams, 7.0..9.0)?;
    enforcer.stop()?;
    assert_eq!(Enforcer::start(&lab, CLASSES)?.status()?.overrides, []);
    Ok(())
}
