//! TLS as a Java client would set it up from the same properties.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use super::properties::Properties;
use super::stores::{self, Purpose};

pub fn connector(properties: &Properties) -> Result<TlsConnector> {
    let trusted = stores::load(properties, Purpose::Trust)?;
    let trusted = trusted
        .map_or_else(|| rustls_native_certs::load_native_certs().certs, |store| store.certificates);
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted);
    #[expect(deprecated, reason = "the post-quantum provider needs a far longer C build")]
    let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
    let chain = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
        .build()
        .context("no certificate to trust: check `ssl.truststore.location`")?;

    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = if properties.get("ssl.endpoint.identification.algorithm") == Some("") {
        builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyName(chain)))
    } else {
        builder.with_webpki_verifier(chain)
    };
    let config = match stores::load(properties, Purpose::Key)? {
        None => builder.with_no_client_auth(),
        Some(store) => builder
            .with_client_auth_cert(
                store.certificates,
                store.key.context("the key store holds no private key")?,
            )
            .context("cannot use the key store's key and certificate")?,
    };
    Ok(Arc::new(config).into())
}

/// Checks the chain but not the host name, as an empty identification algorithm asks.
#[derive(Debug)]
struct AnyName(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        // The name is checked last, so this error means that all else held.
        match self.0.verify_server_cert(leaf, chain, name, ocsp, now) {
            Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
