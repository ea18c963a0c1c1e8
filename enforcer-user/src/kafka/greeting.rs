//! Finds out whether one of this machine's ports speaks Kafka or TLS.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use crate::model::Greeting;

const PATIENCE: Duration = Duration::from_secs(2);
/// ApiVersions v0, which needs no login, with the correlation id "KE??".
const REQUEST: &[u8] = b"\0\0\0\x18\0\x12\0\0KE??\0\x0ekafka-enforcer";
const TLS_ALERT: [u8; 2] = [0x15, 0x03];

/// Linux takes an unspecified address for its own.
pub fn greet(address: SocketAddr) -> Greeting {
    let mut answer = Vec::new();
    let _ = TcpStream::connect_timeout(&address, PATIENCE).and_then(|mut stream| {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(REQUEST)?;
        stream.take(8).read_to_end(&mut answer)
    });
    match answer.get(4..) {
        _ if answer.starts_with(&TLS_ALERT) => Greeting::Tls,
        Some(b"KE??") => Greeting::Kafka,
        _ => Greeting::Other,
    }
}
