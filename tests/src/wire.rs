//! Kafka's frames, from an encoder that is not ours, and a client that sends whatever it is told.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, ProduceRequest, ProduceResponse, RequestHeader, ResponseHeader,
    SaslAuthenticateRequest, SaslHandshakeRequest, TopicName,
};
use kafka_protocol::records::{
    Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use crate::lab::{BROKER_V4, Lab};

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

/// `body` behind its size.
pub fn frame(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

pub fn request<R: Request>(
    version: i16,
    correlation: i32,
    client_id: &str,
    request: &R,
) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation)
        .with_client_id(Some(text(client_id)))
        .encode(&mut body, R::header_version(version))?;
    request.encode(&mut body, version)?;
    Ok(frame(&body))
}

pub fn response<R: Encodable + HeaderVersion>(
    version: i16,
    correlation: i32,
    response: &R,
) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    ResponseHeader::default()
        .with_correlation_id(correlation)
        .encode(&mut body, R::header_version(version))?;
    response.encode(&mut body, version)?;
    Ok(frame(&body))
}

fn batch(value: &[u8]) -> Bytes {
    let record = Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence: -1,
        timestamp: std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64,
        key: None,
        value: Some(value.to_vec().into()),
        headers: Default::default(),
    };
    let mut bytes = bytes::BytesMut::new();
    RecordBatchEncoder::encode(
        &mut bytes,
        [&record],
        &RecordEncodeOptions { version: 2, compression: Compression::None },
    )
    .unwrap();
    bytes.freeze()
}

/// The frame of a Produce request with so many bytes in place of records.
pub fn sized_produce(topic: &str, bytes: usize) -> Result<Vec<u8>> {
    let mut produce = produce(&[(topic, &[])]);
    produce.topic_data[0].partition_data[0].records = Some(vec![7; bytes].into());
    request(12, 1, "producer-1", &produce)
}

/// One record for the first partition of each topic.
pub fn produce(topics: &[(&str, &[u8])]) -> ProduceRequest {
    let topic = |(name, value): &(&str, &[u8])| {
        let partition = PartitionProduceData::default().with_records(Some(batch(value)));
        TopicProduceData::default()
            .with_name(TopicName(text(name)))
            .with_partition_data(vec![partition])
    };
    ProduceRequest::default()
        .with_acks(1)
        .with_timeout_ms(30_000)
        .with_topic_data(topics.iter().map(topic).collect())
}

pub fn is_accepted(response: &ProduceResponse) -> bool {
    response.responses.iter().all(|topic| topic.partition_responses[0].error_code == 0)
}

/// Without its size.
pub fn read_frame(socket: &mut impl Read) -> Result<Bytes> {
    let mut size = [0; 4];
    socket.read_exact(&mut size)?;
    let mut body = vec![0; u32::from_be_bytes(size) as usize];
    socket.read_exact(&mut body)?;
    Ok(body.into())
}

pub struct RawClient<S = TcpStream> {
    pub socket: S,
    pub client_id: String,
    pub correlation: i32,
}

impl RawClient {
    pub fn connect(lab: &Lab, port: u16, client_id: &str) -> Result<Self> {
        let socket = lab.clients.enter(|| Ok(TcpStream::connect((BROKER_V4, port))?))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(30)))?;
        Ok(Self { socket, client_id: client_id.into(), correlation: 0 })
    }
}

impl<S: Read + Write> RawClient<S> {
    /// Sends a frame, and gives the body of the one that answers it.
    pub fn exchange(&mut self, frame: &[u8]) -> Result<Bytes> {
        self.socket.write_all(frame)?;
        read_frame(&mut self.socket)
    }

    /// Sets one of Kafka's quotas for an `entity` of a kind and a name, or with none, removes it.
    pub fn set_quota(
        &mut self,
        (kind, name): (&str, &str),
        key: &str,
        value: Option<f64>,
    ) -> Result<()> {
        let entity =
            EntityData::default().with_entity_type(text(kind)).with_entity_name(Some(text(name)));
        let change = OpData::default()
            .with_key(text(key))
            .with_value(value.unwrap_or(0.0))
            .with_remove(value.is_none());
        let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![change]);
        let answer = self.ask(1, &AlterClientQuotasRequest::default().with_entries(vec![entry]))?;
        ensure!(answer.entries[0].error_code == 0, "{answer:?}");
        Ok(())
    }

    /// With PLAIN. Gives the broker's error code.
    pub fn log_in(&mut self, token: &str) -> Result<i16> {
        self.ask(1, &SaslHandshakeRequest::default().with_mechanism(text("PLAIN")))?;
        Ok(self
            .ask(2, &SaslAuthenticateRequest::default().with_auth_bytes(token.to_owned().into()))?
            .error_code)
    }

    pub fn ask<R: Request>(&mut self, version: i16, body: &R) -> Result<R::Response> {
        self.correlation += 1;
        let mut answer =
            self.exchange(&request(version, self.correlation, &self.client_id, body)?)?;
        ResponseHeader::decode(&mut answer, R::Response::header_version(version))?;
        R::Response::decode(&mut answer, version)
    }
}
