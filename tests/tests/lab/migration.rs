//! An operator's first day, on a real broker: a suggested file, a flood to cap, and Kafka's quotas to import.

use anyhow::{Context, Result};
use enforcer_lab::MB;
use enforcer_lab::broker::{Broker, Setup};
use enforcer_lab::capping::{CAP, name_and_cap};
use enforcer_lab::clock::pass;
use enforcer_lab::enforcer::{self, Enforcer};
use enforcer_lab::java::{Jvm, Kind, Work};
use enforcer_lab::lab::{Lab, Link};
use enforcer_lab::prometheus::REPOSITORY;
use enforcer_lab::quotas::{self, Migration};

use crate::assert_near;

fn a_suggested_file_fits_and_a_flood_is_capped(lab: &Lab, jvm: &Jvm) -> Result<()> {
    let enforcer = Enforcer::with_config(lab, &(enforcer::config(lab, "[]")? + "mode: observe"))?;
    jvm.create_topic("orders", 4, false)?;
    let mut pay = jvm.run(&Work::new("pay-1", "orders", 2, Kind::Paced(0.5 * MB)))?;
    pay.wait_for_traffic()?;
    pass(2.0);
    let suggested = enforcer.ask(&["suggest", "--for", "3s"])?;
    enforcer::save(lab, &suggested.replace("mode: observe", "mode: enforce"))?;
    enforcer.ask(&["reload"])?;
    let traffic = enforcer.class("pay").context(suggested)?.directions.produce;
    assert_near("the reservation", traffic.reservation.0 as f64, 1.1 * MB, 0.35);
    assert_near("the limit", traffic.limit.context("none")?.0 as f64, 2.5 * MB, 0.5);

    let mut flood = jvm.run(&Work::new("backfill-7", "orders", 4, Kind::Bulk(None)))?;
    flood.wait_for_traffic()?;
    pass(2.5);
    let capped = name_and_cap(&enforcer, &mut flood)?;
    assert!(
        capped.class == "default/backfill" && capped.effect < 1.5 && capped.rates[0] > 2.0 * CAP,
        "{capped:?}"
    );
    assert_near("the cap", capped.rates[1], CAP, 0.4);
    assert_eq!((flood.failures(), enforcer.class("pay")?.connections >= 2), (0, true));
    [pay, flood].iter().try_for_each(|job| job.stop())?;
    enforcer.stop()
}

fn imported_limits_are_the_brokers(lab: &Lab) -> Result<()> {
    let mut migration = Migration::set_quotas(lab)?;
    let (classes, remarks) = migration.await_import(|_| true)?;
    assert!(remarks.contains("request_percentage=250 has nothing like it"), "{remarks}");
    assert!(!(classes.clone() + &remarks).contains('\u{1b}'));

    // Echoing stands in for the 400 starts of a JVM. Some of the lines are run below.
    std::fs::write(lab.path("migrate.sh"), &remarks)?;
    let calls = migration.shell("kafka-configs.sh() { echo called; }; for verb in remove restore; do source migrate.sh $verb; done")?;
    assert_eq!(calls.0.lines().count(), 400);

    let manual = std::fs::read_to_string(format!("{REPOSITORY}/docs/quotas.md"))?;
    let example = manual
        .split("```sh\n")
        .find(|block| block.starts_with("kafka-configs.sh"))
        .context("no example")?;
    migration.shell(example.split("```").next().unwrap_or_default())?;
    assert_eq!(migration.shell("cat classes.yaml")?.0, classes);
    let cut =
        migration.shell("! head -n 3 quotas.txt | head -c -5 | kafka-enforcer import-quotas")?;
    assert!(cut.0.is_empty() && cut.1.contains("line 3"), "{cut:?}");

    let command = |parts: &[&str]| {
        remarks
            .lines()
            .find(|line| parts.iter().all(|part| line.contains(part)))
            .context("no such command")
    };
    let mut ratios = migration.compare(&classes)?;
    // The quotas of client ids apply only without the default user's.
    let (odd, defaults) = (
        "neil",
        [
            "users --entity-default --delete",
            "users --entity-default --entity-type clients --entity-default --delete",
        ],
    );
    let removals =
        [command(&[odd, "spark", "--delete"])?, command(&defaults[..1])?, command(&defaults[1..])?];
    migration.shell(&removals.join("\n"))?;
    migration.await_import(|remarks| remarks.contains("they replace: 197."))?;
    migration.shell(command(&[odd, "spark", "--add"])?)?;
    ratios.extend(
        migration.compare(
            &migration.await_import(|remarks| remarks.contains("they replace: 198."))?.0,
        )?,
    );
    for (case, ratio) in &ratios {
        assert_near(case, *ratio, 1.0, 0.025);
    }
    println!(
        "{} limits, at most {:.3}% off",
        ratios.len(),
        ratios.iter().map(|(_, ratio)| (ratio - 1.0).abs() * 100.0).fold(0.0, f64::max)
    );
    Ok(())
}

#[test]
fn classes_come_from_traffic_and_from_quotas() -> Result<()> {
    let lab = Lab::new(Link { megabits: 1000, ..Link::default() })?;
    let (jvm, _broker) = (
        Jvm::start(&lab, "java")?,
        Broker::start_with(&lab, Setup::default(), &quotas::properties())?,
    );
    jvm.create_topic(quotas::TOPIC, 1, true)?;
    a_suggested_file_fits_and_a_flood_is_capped(&lab, &jvm)?;
    imported_limits_are_the_brokers(&lab)
}
