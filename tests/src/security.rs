//! The ways in which `etl` can log in.

use std::net::TcpStream;
use std::sync::Arc;

use anyhow::Result;
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::broker::{PORT_SASL, PORT_SASL_TLS, PORT_TLS};
use crate::lab::{BROKER_V4, Lab};
use crate::pki;
use crate::wire::RawClient;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Security {
    Sasl,
    SaslTls,
    Certificate,
}

impl Security {
    pub const TLS: [Self; 2] = [Self::Certificate, Self::SaslTls];

    pub fn port(self) -> u16 {
        [PORT_SASL, PORT_SASL_TLS, PORT_TLS][self as usize]
    }

    /// As Kafka calls it.
    pub fn protocol(self) -> &'static str {
        ["SASL_PLAINTEXT", "SASL_SSL", "SSL"][self as usize]
    }

    pub fn user(self) -> &'static str {
        if self == Self::Certificate { pki::SUBJECT } else { "etl" }
    }

    /// The authority's file and the client's own. Each is empty if it is not needed.
    pub fn files(self, lab: &Lab) -> [String; 2] {
        let file = |name, is_needed: bool| {
            if is_needed { lab.path(name).display().to_string() } else { String::new() }
        };
        [file("ca.PEM", self != Self::Sasl), file("etl.PEM", self == Self::Certificate)]
    }
}

pub type TlsClient = RawClient<StreamOwned<ClientConnection, TcpStream>>;

/// Logs in with `etl`'s certificate.
pub fn connect(lab: &Lab, port: u16, client_id: &str) -> Result<TlsClient> {
    let [authority, own] = Security::Certificate.files(lab);
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(authority)?)?;
    let (chain, key) =
        (vec![CertificateDer::from_pem_file(&own)?], PrivateKeyDer::from_pem_file(&own)?);
    #[expect(deprecated, reason = "it is the daemon's provider, and is built already")]
    let config = ClientConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, key)?;
    let tls = ClientConnection::new(Arc::new(config), BROKER_V4.into())?;
    let RawClient { socket, client_id, correlation } = RawClient::connect(lab, port, client_id)?;
    Ok(RawClient { socket: StreamOwned::new(tls, socket), client_id, correlation })
}
