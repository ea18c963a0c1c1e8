//! How to reach the cluster, from the `client.properties` that Kafka's own tools take.
//!
//! No message here may quote a value that could be a secret.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rsasl::prelude::SASLConfig;
use tokio_rustls::TlsConnector;

use super::tls;
use crate::model::ClusterAccess;

#[derive(Default)]
pub struct Properties(HashMap<String, String>);

impl Properties {
    /// Kafka trims every value.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.trim())
    }

    /// In upper case, as Kafka compares it.
    pub fn word(&self, key: &str, default: &str) -> String {
        self.get(key).unwrap_or(default).to_uppercase()
    }
}

pub struct Settings {
    /// Each as `host:port`.
    pub bootstrap: Vec<String>,
    pub tls: Option<TlsConnector>,
    /// The mechanism's name, and the credentials.
    pub sasl: Option<(String, Arc<SASLConfig>)>,
}

impl Settings {
    pub fn load(access: &ClusterAccess) -> Result<Self> {
        let Some(path) = &access.properties else {
            return Self::new(access, &Properties::default());
        };
        let read = || {
            let bytes = super::stores::read(path)?;
            // An editor's byte order mark would become part of the first key.
            let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
            Self::new(access, &Properties(java_properties::read(text)?))
        };
        read().with_context(|| path.display().to_string())
    }

    fn new(access: &ClusterAccess, properties: &Properties) -> Result<Self> {
        let mut bootstrap = access.bootstrap.clone();
        if bootstrap.is_empty() {
            let servers = properties
                .get("bootstrap.servers")
                .context("no broker to ask: set `bootstrap` under `kafka`")?;
            bootstrap = servers.split(',').map(|server| server.trim().to_owned()).collect();
        }
        let protocol = properties.word("security.protocol", "PLAINTEXT");
        ensure!(
            ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"].contains(&protocol.as_str()),
            "`security.protocol` must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL"
        );
        Ok(Self {
            bootstrap,
            tls: protocol.ends_with("SSL").then(|| tls::connector(properties)).transpose()?,
            sasl: protocol.starts_with("SASL").then(|| sasl(properties)).transpose()?,
        })
    }
}

fn sasl(properties: &Properties) -> Result<(String, Arc<SASLConfig>)> {
    let mechanism = properties.word("sasl.mechanism", "GSSAPI");
    if !["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].contains(&mechanism.as_str()) {
        bail!(
            "{mechanism:?} is not supported: set `sasl.mechanism` to PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"
        );
    }
    let options =
        jaas_options(properties.get("sasl.jaas.config").context("`sasl.jaas.config` is missing")?);
    let option = |key: &str| {
        options.get(key).cloned().with_context(|| format!("`sasl.jaas.config` has no {key}=\"…\""))
    };
    Ok((mechanism, SASLConfig::with_credentials(None, option("username")?, option("password")?)?))
}

/// The options in `Module required key="value" key=value;`.
pub fn jaas_options(config: &str) -> HashMap<String, String> {
    let (mut tokens, mut chars) = (Vec::<Option<String>>::new(), config.chars().peekable());
    while let Some(first) = chars.next() {
        let mut token = String::new();
        match first {
            '=' => tokens.push(None),
            ';' => break,
            '"' | '\'' => {
                while let Some(next) = chars.next().filter(|next| *next != first) {
                    token.extend(if next == '\\' { chars.next() } else { Some(next) });
                }
                tokens.push(Some(token));
            }
            _ if first.is_whitespace() => {}
            _ => {
                token.push(first);
                token.extend(std::iter::from_fn(|| {
                    chars.next_if(|next| !next.is_whitespace() && !"=;".contains(*next))
                }));
                tokens.push(Some(token));
            }
        }
    }
    let option = |window: &[Option<String>]| match window {
        [Some(key), None, Some(value)] => Some((key.clone(), value.clone())),
        _ => None,
    };
    tokens.windows(3).filter_map(option).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_quoted_password_may_hold_anything(password in ".*", quote in "[\"']", gap in " ?") {
            let escaped = password.replace('\\', "\\\\").replace(&quote, &format!("\\{quote}"));
            let options = jaas_options(&format!("a.Module required\n password{gap}={gap}{quote}{escaped}{quote} username=etl-1;"));
            prop_assert_eq!((&options["password"], options["username"].as_str()), (&password, "etl-1"));
        }
    }

    #[test]
    fn errors_name_the_setting_and_no_secret() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let access = ClusterAccess {
            usage_topic: None,
            bootstrap: vec!["b:1".into()],
            properties: Some(file.path().into()),
        };
        for (text, expected) in [
            ("\u{feff}security.protocol=hunter2", "`security.protocol` must be"),
            ("security.protocol=sasl_plaintext\r\n", "set `sasl.mechanism`"),
            (
                "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config=M required password=\"hunter2\";",
                "no username",
            ),
            (
                "security.protocol=SSL\nssl.truststore.location=/nowhere\nssl.truststore.password=hunter2",
                "/nowhere",
            ),
        ] {
            std::fs::write(&file, text).unwrap();
            let error = format!("{:#}", Settings::load(&access).err().unwrap());
            assert!(
                error.contains(expected) && !error.to_lowercase().contains("hunter2"),
                "{error}"
            );
        }
    }
}
