//! Certificates and keys from PEM, PKCS12 and JKS stores.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use p12_keystore::{KeyStoreEntry, Pkcs12ImportPolicy};
use pkcs8::EncryptedPrivateKeyInfoRef;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

use super::properties::Properties;

/// Many times Java's own store of every public authority.
const MAX_FILE_BYTES: u64 = 8 << 20;
const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

#[derive(Default)]
pub struct Store {
    /// In a key store, the key's chain.
    pub certificates: Vec<CertificateDer<'static>>,
    pub key: Option<PrivateKeyDer<'static>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Trust,
    Key,
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than the limit of 8 MiB");
    Ok(bytes)
}

/// None if the properties set no such store.
pub fn load(properties: &Properties, purpose: Purpose) -> Result<Option<Store>> {
    let (name, inline) = match purpose {
        Purpose::Trust => ("ssl.truststore", &["certificates"][..]),
        Purpose::Key => ("ssl.keystore", &["key", "certificate.chain"][..]),
    };
    let setting =
        |key: &str| properties.get(&format!("{name}.{key}")).filter(|value| !value.is_empty());
    let password = setting("password");
    let key_password = properties.get("ssl.key.password").or(password).unwrap_or_default();
    let Some(location) = setting("location") else {
        let text: Vec<_> = inline.iter().filter_map(|key| setting(key)).collect();
        return (!text.is_empty())
            .then(|| from_pem(text.join("\n").as_bytes(), key_password).context(name))
            .transpose();
    };
    let open = || {
        let bytes = read(Path::new(location))?;
        // Java opens either kind under either type, and most files that say JKS are now PKCS12.
        match properties.word(&format!("{name}.type"), "JKS").as_str() {
            "PEM" => from_pem(&bytes, key_password),
            "JKS" | "PKCS12" if bytes.starts_with(&JKS_MAGIC) => {
                from_jks(&bytes, password, key_password, purpose)
            }
            "JKS" | "PKCS12" => from_pkcs12(&bytes, password.unwrap_or_default(), purpose),
            _ => bail!("the type must be PEM, PKCS12 or JKS"),
        }
    };
    open().map(Some).with_context(|| {
        format!("cannot open {location} (check `{name}.type` and `{name}.password`)")
    })
}

fn from_pem(text: &[u8], key_password: &str) -> Result<Store> {
    let mut store = Store::default();
    // The error could quote a piece of a key.
    for section in pem::parse_many(text).map_err(|_| anyhow!("it is not valid PEM"))? {
        let der = section.contents().to_vec();
        match section.tag() {
            "CERTIFICATE" => store.certificates.push(der.into()),
            "ENCRYPTED PRIVATE KEY" => {
                let key = EncryptedPrivateKeyInfoRef::try_from(&der[..])
                    .and_then(|info| info.decrypt(key_password));
                store.key = Some(pkcs8(
                    key.context("cannot decrypt the key with `ssl.key.password`")?.as_bytes(),
                ));
            }
            tag if tag.ends_with("PRIVATE KEY") => {
                store.key = Some(der.try_into().map_err(|why: &str| anyhow!("{why}"))?)
            }
            _ => {}
        }
    }
    Ok(store)
}

fn pkcs8(der: &[u8]) -> PrivateKeyDer<'static> {
    PrivatePkcs8KeyDer::from(der.to_vec()).into()
}

fn from_pkcs12(bytes: &[u8], password: &str, purpose: Purpose) -> Result<Store> {
    let file = p12_keystore::KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Relaxed)?;
    let certificate = |one: &p12_keystore::Certificate| CertificateDer::from(one.as_der().to_vec());
    if purpose == Purpose::Key {
        let (_, chain) = file.private_key_chain().context("it holds no private key")?;
        return Ok(Store {
            certificates: chain.certs().iter().map(certificate).collect(),
            key: Some(pkcs8(chain.key().as_der())),
        });
    }
    let trusted = file.entries().filter_map(|(_, entry)| match entry {
        KeyStoreEntry::Certificate(one) => Some(one),
        KeyStoreEntry::PrivateKeyChain(chain) => chain.certs().first(),
        _ => None,
    });
    Ok(Store { certificates: trusted.map(certificate).collect(), key: None })
}

fn from_jks(
    bytes: &[u8],
    password: Option<&str>,
    key_password: &str,
    purpose: Purpose,
) -> Result<Store> {
    let mut file = jks::KeyStore::with_options(jks::KeyStoreOptions {
        min_password_len: 0,
        ordered_aliases: true,
        ..Default::default()
    });
    match file.load(bytes, password.unwrap_or_default().as_bytes()) {
        // The password only seals the file, and Java skips that check when it is given none.
        Err(jks::KeyStoreError::InvalidDigest) if password.is_none() => {}
        loaded => loaded?,
    }
    let aliases = file.aliases();
    if purpose == Purpose::Key {
        let alias = aliases
            .iter()
            .find(|alias| file.is_private_key_entry(alias))
            .context("it holds no private key")?;
        let entry = file.get_private_key_entry(alias, key_password.as_bytes())?;
        let certificates =
            entry.certificate_chain.into_iter().map(|one| one.content.into()).collect();
        return Ok(Store { certificates, key: Some(pkcs8(&entry.private_key)) });
    }
    let trusted = |alias: &String| match file.get_trusted_certificate_entry(alias) {
        Ok(entry) => Some(entry.certificate),
        Err(_) => file.get_private_key_entry_certificate_chain(alias).ok()?.into_iter().next(),
    };
    Ok(Store {
        certificates: aliases.iter().filter_map(trusted).map(|one| one.content.into()).collect(),
        key: None,
    })
}
