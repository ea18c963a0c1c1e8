//! A certificate authority, and a broker's and a client's keys in every kind of store.

use anyhow::Result;

use crate::broker::PASSWORD;
use crate::lab::{BROKER_V4, Lab};

pub const SERVER_NAME: &str = "tenant.kafka.test";

/// That of `etl.PEM`, whose key has no password.
pub const SUBJECT: &str = "CN=etl,OU=data,O=Example";

pub fn make(lab: &Lab) -> Result<()> {
    let run = |line: String| {
        lab.broker.run(&line.replace('@', &lab.path("").to_string_lossy())).map(drop)
    };
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2";
    run(format!("{new} -nodes -subj /CN=authority -keyout @ca.key -out @ca.PEM"))?;
    for kind in ["PKCS12", "JKS"] {
        run(format!(
            "keytool -importcert -noprompt -file @ca.PEM -keystore @ca.{kind} -storetype {kind} -storepass {PASSWORD}"
        ))?;
    }
    for name in ["broker", "client"] {
        run(format!(
            "{new} -subj /CN={name} -CA @ca.PEM -CAkey @ca.key -passout pass:{PASSWORD} -keyout @{name}.key -out @{name}.crt \
             -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{BROKER_V4},DNS:{SERVER_NAME}"
        ))?;
        run(format!(
            "openssl pkcs12 -export -inkey @{name}.key -in @{name}.crt -passin pass:{PASSWORD} -passout pass:{PASSWORD} -out @{name}.PKCS12"
        ))?;
        let read = |extension| std::fs::read_to_string(lab.path(&format!("{name}.{extension}")));
        std::fs::write(lab.path(&format!("{name}.PEM")), read("key")? + &read("crt")?)?;
    }
    run(format!(
        "{new} -nodes -subj /O=Example/OU=data/CN=etl -CA @ca.PEM -CAkey @ca.key -keyout @etl.PEM -out @etl.PEM \
         -addext basicConstraints=CA:FALSE"
    ))?;
    run(format!(
        "keytool -importkeystore -srckeystore @client.PKCS12 -srcstorepass {PASSWORD} -destkeystore @client.JKS \
         -deststoretype JKS -deststorepass {PASSWORD}"
    ))
}

/// Lines of a properties file. `kind` is PEM, PKCS12 or JKS.
pub fn trust_store(lab: &Lab, kind: &str) -> String {
    store(lab, "truststore", "ca", kind)
}

pub fn key_store(lab: &Lab, name: &str, kind: &str) -> String {
    store(lab, "keystore", name, kind) + &format!("ssl.key.password={PASSWORD}\n")
}

fn store(lab: &Lab, role: &str, name: &str, kind: &str) -> String {
    let password =
        if kind == "PEM" { String::new() } else { format!("ssl.{role}.password={PASSWORD}\n") };
    format!(
        "ssl.{role}.type={kind}\nssl.{role}.location={}\n{password}",
        lab.path(&format!("{name}.{kind}")).display()
    )
}
