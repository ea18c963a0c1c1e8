//! What the daemon learns by asking the cluster, and TLS listeners.

use anyhow::Result;
use enforcer_lab::broker::*;
use enforcer_lab::clock::{now, wait_for};
use enforcer_lab::enforcer::{self, Enforcer};
use enforcer_lab::java::{Job, Jvm, Kind, Work};
use enforcer_lab::lab::{BROKER_V4, Lab, Link};
use enforcer_lab::process::Process;
use enforcer_lab::{MB, pki};
use enforcer_user::model::ConnectionStatus;
use serde_json::json;

/// With no `log_dirs`, so that an id can get its name only from the cluster.
fn config(lab: &Lab, classes: &str, port: u16, properties: &str) -> Result<String> {
    let file = lab.path("client.properties");
    std::fs::write(&file, properties)?;
    let kafka =
        format!("kafka: {{ bootstrap: '{BROKER_V4}:{port}', properties: {} }} #", file.display());
    Ok(enforcer::config(lab, classes)?.replace("log_dirs:", &kafka))
}

/// Waits until `client_id` has a connection with topics in `class`, and tells how long that took.
fn wait_for_class(enforcer: &Enforcer, client_id: &str, class: &str) -> Result<f64> {
    let start = now();
    let is_there = || {
        Ok(enforcer.connections()?.iter().any(|one| {
            one.client_id.as_deref() == Some(client_id)
                && one.class == class
                && !one.topics.is_empty()
        }))
    };
    match wait_for(&format!("{client_id} in {class}"), 30.0, is_there) {
        Ok(()) => Ok(now() - start),
        Err(error) => Err(error.context(enforcer.ask(&["connections"])? + &enforcer.process.log())),
    }
}

fn trickle<'a>(jvm: &'a Jvm, topic: &str) -> Result<Job<'a>> {
    let mut job = jvm.run(&Work::new("writer", topic, 1, Kind::Paced(0.2 * MB)))?;
    job.wait_for_traffic()?;
    Ok(job)
}

#[test]
fn the_admin_connection_takes_every_kind_of_login_and_store() -> Result<()> {
    const CLASSES: &str = "[{ name: named, match: { topic: orders } }]";
    let (lab, setup) = (Lab::new(Link::default())?, Setup { tls: true, ..Setup::default() });
    pki::make(&lab)?;
    let (jvm, broker) = (Jvm::start(&lab, "java")?, Broker::start(&lab, setup)?);
    jvm.create_topic("orders", 1, false)?;
    let writer = trickle(&jvm, "orders")?;

    let login = |protocol: &str, mechanism: &str, password: &str| {
        format!(
            "security.protocol={protocol}\nsasl.mechanism={mechanism}\n\
             sasl.jaas.config=some.LoginModule required \\\n  username=\"pay\" \\\n  password=\"{password}\";\n"
        )
    };
    let mutual = |kind| {
        format!(
            "security.protocol=SSL\n{}{}",
            pki::trust_store(&lab, kind),
            pki::key_store(&lab, "client", kind)
        )
    };
    for (port, properties) in [
        (PORT_V4, String::new()),
        (PORT_SASL, login("SASL_PLAINTEXT", "PLAIN", PASSWORD)),
        (PORT_SASL, login("SASL_PLAINTEXT", "SCRAM-SHA-256", PASSWORD)),
        (
            PORT_SASL_TLS,
            login("SASL_SSL", "SCRAM-SHA-512", PASSWORD)
                + &pki::trust_store(&lab, "JKS").replace("password", "unused"),
        ),
        (PORT_TLS, mutual("PEM")),
        (PORT_TLS, mutual("PKCS12")),
        (PORT_TLS, mutual("JKS") + "ssl.endpoint.identification.algorithm=\n"),
    ] {
        let enforcer = Enforcer::with_config(&lab, &config(&lab, CLASSES, port, &properties)?)?;
        wait_for_class(&enforcer, "writer", "named")?;
        assert!(!enforcer.process.log().contains("WARN"), "{}", enforcer.process.log());
        enforcer.stop()?;
    }
    for (port, properties, complaint) in [
        (PORT_SASL, login("SASL_PLAINTEXT", "PLAIN", "wrong-secret"), "the login failed"),
        (
            PORT_SASL_TLS,
            login("SASL_SSL", "PLAIN", PASSWORD)
                + &pki::key_store(&lab, "client", "PEM").replace("keystore", "truststore"),
            "UnknownIssuer",
        ),
    ] {
        let enforcer = Enforcer::with_config(&lab, &config(&lab, CLASSES, port, &properties)?)?;
        wait_for(complaint, 20.0, || Ok(enforcer.process.log().contains(complaint)))?;
        assert!(!enforcer.process.log().contains("secret"));
        enforcer.stop()?;
    }

    // The broker is down when the enforcer starts, and the topic is then made anew under a new id.
    writer.stop()?;
    drop(broker);
    let enforcer = Enforcer::with_config(&lab, &config(&lab, CLASSES, PORT_V4, "")?)?;
    wait_for("a complaint", 20.0, || Ok(enforcer.process.log().contains("will keep trying")))?;
    let _broker = Broker::start(&lab, setup)?;
    wait_for("the cluster to answer", 30.0, || {
        Ok(enforcer.process.log().contains("answers again"))
    })?;
    jvm.delete_topic("orders")?;
    jvm.create_topic("orders", 1, false)?;
    let _writer = trickle(&jvm, "orders")?;
    wait_for_class(&enforcer, "writer", "named")?;
    enforcer.stop()?;

    let classes =
        format!("[{{ name: tenant, match: {{ sni: '{}' }} }}]", pki::SERVER_NAME.to_uppercase());
    let tls = format!("{{ port: {PORT_SASL_TLS}, tls: true }}");
    let enforcer = Enforcer::with_config(
        &lab,
        &enforcer::config(&lab, &classes)?.replace(&PORT_SASL.to_string(), &tls),
    )?;
    let mut clients = Vec::new();
    for name in [pki::SERVER_NAME, "other.test"] {
        let mut openssl = lab.clients.command("openssl");
        openssl.args([
            "s_client",
            "-quiet",
            "-connect",
            &format!("{BROKER_V4}:{PORT_SASL_TLS}"),
            "-servername",
            name,
        ]);
        clients.push(Process::spawn(
            openssl.stdin(std::process::Stdio::piped()),
            lab.path("openssl.log"),
        )?);
    }
    wait_for("the server names", 20.0, || {
        let mut seen: Vec<_> = enforcer
            .connections()?
            .into_iter()
            .filter_map(|one| Some((one.sni?, one.class)))
            .collect();
        seen.sort();
        Ok(seen
            == [
                ("other.test".into(), "default/10.77.1.2".into()),
                (pki::SERVER_NAME.into(), "tenant".into()),
            ])
    })?;
    enforcer.stop()
}

#[test]
fn groups_of_every_kind_are_found_here_and_at_another_coordinator() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let jvm = Jvm::start(&lab, "java")?;
    let _brokers = [
        Broker::start(&lab, Setup::default())?,
        Broker::start(&lab, Setup { node: 2, ..Setup::default() })?,
    ];
    wait_for("the second broker", 60.0, || {
        Ok(jvm.create_topic_on("__consumer_offsets", 2).is_ok())
    })?;
    jvm.create_topic_on("orders", 1)?;
    jvm.create_topic_on("beside", 2)?;
    let _writers = [trickle(&jvm, "orders")?, trickle(&jvm, "beside")?];

    let kinds = ["classic", "consumer", "share", "streams", "by-hand", "twin-a", "twin-b"];
    let classes =
        kinds.map(|kind| format!("{{ name: {kind}, match: {{ group: {kind}-0 }} }}")).join(", ");
    let reader = |kind: &str, client_id: &str, topic: &str| {
        let mut work = Work::new(client_id, topic, 1, Kind::Consume(kind.into()));
        // So that no FindCoordinator gives the group away to the first broker.
        work.settings = json!({ "lab.kind": kind, "bootstrap.servers": format!("{BROKER_V4}:{}", PORT_V4 + 100) });
        let mut job = jvm.run(&work)?;
        job.wait_for_traffic()?;
        anyhow::Ok(job)
    };
    let client_id = |kind: &str| {
        if kind == "streams" { "streams-StreamThread-1-consumer".into() } else { kind.to_owned() }
    };

    // The enforcer guards the first broker, which has the records but not the groups.
    let mut readers =
        kinds[..4].iter().map(|kind| reader(kind, kind, "orders")).collect::<Result<Vec<_>>>()?;
    readers.extend([reader("twin-a", "twin", "orders")?, reader("twin-b", "twin", "orders")?]);
    let enforcer =
        Enforcer::with_config(&lab, &config(&lab, &format!("[{classes}]"), PORT_V4, "")?)?;
    for kind in &kinds[..4] {
        println!(
            "{kind}, from the cluster: {:.1} s",
            wait_for_class(&enforcer, &client_id(kind), kind)?
        );
    }
    let classic =
        enforcer.json::<Vec<ConnectionStatus>>(&["connections", "--class=classic"])?.remove(0);
    assert!(
        enforcer.ask(&["explain", &classic.peer.to_string()])?.contains("the group's coordinator")
    );
    wait_for("the twins to be ambiguous", 20.0, || {
        let twins = enforcer.ask(&["connections", "--client-id=twin", "--class=default"])?;
        Ok(twins.matches("ambiguous: twin-a-0, twin-b-0").count() == 2)
    })?;
    enforcer.stop()?;
    readers.iter().try_for_each(Job::stop)?;

    // Now it guards the coordinator, and asks nobody.
    let config = enforcer::config(&lab, &format!("[{classes}]").replace("-0", "-beside-0"))?
        .replace(&PORT_V4.to_string(), &(PORT_V4 + 100).to_string());
    let enforcer = Enforcer::with_config(&lab, &config)?;
    for kind in &kinds[..5] {
        let _reader = reader(&format!("{kind}-beside"), kind, "beside")?;
        wait_for_class(&enforcer, &client_id(kind), kind)?;
    }
    enforcer.stop()
}
