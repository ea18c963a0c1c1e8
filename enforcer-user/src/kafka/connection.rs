//! One authenticated connection to a broker.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiVersionsRequest, RequestHeader, ResponseHeader, SaslAuthenticateRequest,
    SaslHandshakeRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use rsasl::prelude::{Mechname, SASLClient, SASLConfig};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::properties::Settings;
use crate::model::CLIENT_ID;

/// Short, since a broker that is gone holds up each round of questions for this long.
const CONNECT_TIME: Duration = Duration::from_secs(2);
const ANSWER_TIME: Duration = Duration::from_secs(10);
/// Also tells a TLS listener's alert from a frame.
const MAX_RESPONSE_BYTES: u32 = 64 << 20;

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// Must be dropped after an error, since a response may be half read.
pub struct Connection {
    stream: Box<dyn Stream>,
    /// The broker's latest version of each API.
    versions: HashMap<i16, i16>,
    correlation: i32,
}

impl Connection {
    /// `address` is `host:port`.
    pub async fn open(settings: &Settings, address: &str) -> Result<Self> {
        let tcp =
            timeout(CONNECT_TIME, TcpStream::connect(address)).await.context("no answer")??;
        tcp.set_nodelay(true)?;
        let stream: Box<dyn Stream> = match &settings.tls {
            None => Box::new(tcp),
            Some(tls) => {
                let host = address
                    .rsplit_once(':')
                    .map_or(address, |(host, _)| host)
                    .trim_matches(['[', ']']);
                let handshake = timeout(ANSWER_TIME, tls.connect(host.to_owned().try_into()?, tcp));
                Box::new(handshake.await.context("no answer")?.context("TLS failed")?)
            }
        };
        let mut connection = Self { stream, versions: HashMap::new(), correlation: 0 };
        let offered = connection
            .ask(ApiVersionsRequest::default())
            .await
            .context("is `security.protocol` right?")?;
        connection.versions =
            offered.api_keys.iter().map(|api| (api.api_key, api.max_version)).collect();
        if let Some((mechanism, credentials)) = &settings.sasl {
            connection.log_in(mechanism, credentials.clone()).await.context("the login failed")?;
        }
        Ok(connection)
    }

    async fn log_in(&mut self, mechanism: &str, credentials: Arc<SASLConfig>) -> Result<()> {
        let handshake =
            SaslHandshakeRequest::default().with_mechanism(StrBytes::from_string(mechanism.into()));
        succeeded(self.ask(handshake).await?.error_code)?;
        let mut session = SASLClient::new(credentials)
            .start_suggested(&[Mechname::parse(mechanism.as_bytes())?])?;
        let mut challenge: Option<Bytes> = None;
        loop {
            let mut token = Vec::new();
            let state = session.step(challenge.as_deref(), &mut token)?;
            if state.has_sent_message() {
                let reply = self
                    .ask(SaslAuthenticateRequest::default().with_auth_bytes(token.into()))
                    .await?;
                succeeded(reply.error_code)?;
                challenge = Some(reply.auth_bytes);
            }
            if !state.is_running() {
                return Ok(());
            }
        }
    }

    /// Asks in the latest version that both sides know.
    pub async fn ask<R: Request>(&mut self, request: R) -> Result<R::Response> {
        let version = self
            .versions
            .get(&R::KEY)
            .map_or(R::VERSIONS.min, |latest| R::VERSIONS.max.min(*latest));
        self.correlation = self.correlation.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation)
            .with_client_id(Some(CLIENT_ID.into()));
        let mut body = Vec::new();
        header.encode(&mut body, R::header_version(version))?;
        request.encode(&mut body, version)?;

        let mut frame = timeout(ANSWER_TIME, self.exchange(&body)).await.context("no answer")??;
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
        ensure!(header.correlation_id == self.correlation, "the answer is not Kafka's");
        R::Response::decode(&mut frame, version)
    }

    async fn exchange(&mut self, body: &[u8]) -> Result<Bytes> {
        self.stream.write_all(&[&(body.len() as u32).to_be_bytes(), body].concat()).await?;
        self.stream.flush().await?;
        let size = self.stream.read_u32().await.context("the broker closed the connection")?;
        ensure!(size <= MAX_RESPONSE_BYTES, "the answer is not Kafka's, or is over 64 MiB");
        let mut frame = vec![0; size as usize];
        self.stream.read_exact(&mut frame).await?;
        Ok(frame.into())
    }
}

pub fn succeeded(error_code: i16) -> Result<()> {
    match ResponseError::try_from_code(error_code) {
        None => Ok(()),
        Some(error) => bail!("the broker says {error}"),
    }
}
