//! What is particular to Kafka: tansu for the protocol, and librdkafka's mock cluster for faults.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::message::Headers;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{DefaultProducerContext, FutureProducer, FutureRecord};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use testkit::PATIENCE;
use testkit::brokers::{Broker, Record, topics};
use testkit::certificates::Authority;
use testkit::oracle::wait_until_equal;
use testkit::redis::Redis;
use tokio::net::{TcpListener, TcpStream};

use crate::destination::Retaining;
use crate::{assert_refused, assert_works, live, publishing, with};

fn client(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("allow.auto.create.topics", "false");
    config
}

fn entry(brokers: &str) -> Value {
    json!({ "type": "kafka", "brokers": brokers, "topic": "redis", "heartbeatSeconds": 1 })
}

fn read(brokers: &str) -> KafkaResult<Vec<Record>> {
    let consumer: BaseConsumer = client(brokers).set("group.id", "test").set("enable.auto.commit", "false").create()?;
    let (mut assignment, mut count) = (TopicPartitionList::new(), 0);
    let metadata = consumer.fetch_metadata(Some("redis"), PATIENCE)?;
    let mut ends = Vec::new();
    for partition in metadata.topics().iter().flat_map(|topic| topic.partitions()) {
        let (_, end) = consumer.fetch_watermarks("redis", partition.id(), PATIENCE)?;
        assignment.add_partition_offset("redis", partition.id(), Offset::Offset(0))?;
        ends.push((partition.id(), end));
        count += end as usize;
    }
    consumer.assign(&assignment)?;
    let mut records = Vec::new();
    while records.len() < count {
        let record = consumer.poll(PATIENCE).expect("a record arrives")?;
        if ends.iter().any(|&(partition, end)| partition == record.partition() && record.offset() < end) {
            let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap_or_default().to_vec()).unwrap();
            let headers = record.headers().into_iter().flat_map(Headers::iter);
            let metadata = headers.map(|header| (header.key.to_owned(), text(header.value))).collect();
            records.push(Record { topic: text(record.key()), payload: record.payload().map(<[u8]>::to_vec), metadata });
        }
    }
    Ok(records)
}

async fn records(brokers: String) -> io::Result<Vec<Record>> {
    tokio::task::spawn_blocking(move || read(&brokers)).await.unwrap().map_err(io::Error::other)
}

pub(crate) struct Tansu(Broker);

impl Tansu {
    fn admin(&self) -> AdminClient<DefaultClientContext> {
        client(&self.0.address()).create().unwrap()
    }
}

impl Retaining for Tansu {
    async fn start() -> Self {
        Self(Broker::tansu(None).await)
    }

    fn broker(&mut self) -> &mut Broker {
        &mut self.0
    }

    fn entry(&self) -> Value {
        with(entry(&self.0.address()), json!({ "partitions": 2 }))
    }

    async fn try_records(&self) -> io::Result<Vec<Record>> {
        records(self.0.address()).await
    }

    async fn put(&self, topic: &str, payload: &str) {
        let producer: FutureProducer = client(&self.0.address()).create().unwrap();
        producer.send(FutureRecord::to("redis").key(topic).payload(payload), PATIENCE).await.unwrap();
    }
}

#[tokio::test]
async fn the_status_is_a_heartbeat() {
    crate::contract::the_status_is_a_heartbeat::<Tansu>().await;
}

#[tokio::test]
async fn a_missing_topic_is_created_compacted_and_one_that_deletes_is_refused() {
    let (redis, broker) = (Redis::start().await, Tansu::start().await);
    let (admin, options) = (broker.admin(), AdminOptions::new());
    let _gateway = live(publishing(&redis, entry(&broker.0.address()))).await;
    let config =
        admin.describe_configs(&[ResourceSpecifier::Topic("redis")], &options).await.unwrap().remove(0).unwrap();
    assert_eq!(config.get("cleanup.policy").unwrap().value.as_deref(), Some("compact"));

    let topic = NewTopic::new("events", 1, TopicReplication::Fixed(1)).set("cleanup.policy", "delete");
    admin.create_topics([&topic], &options).await.unwrap().remove(0).unwrap();
    assert_refused(publishing(&redis, with(broker.entry(), json!({ "topic": "events" }))), "set it to compact").await;
}

#[tokio::test]
async fn tls_works() {
    let (authority, listener) = (Authority::create(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (identity, address) = (authority.issue(&["127.0.0.1"]), listener.local_addr().unwrap());
    let (redis, broker) = (Redis::start().await, Broker::tansu(Some(address.port())).await);
    let chain = vec![CertificateDer::from_pem_file(identity.certificate).unwrap()];
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(chain, PrivateKeyDer::from_pem_file(identity.key).unwrap()).unwrap();
    let (acceptor, plain) = (tokio_rustls::TlsAcceptor::from(Arc::new(config)), broker.address());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (handshake, plain) = (acceptor.accept(socket), plain.clone());
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(plain).await?).await
            });
        }
    });
    redis.run("SET a 1").await;
    let trusting =
        |authority: &Authority| with(entry(&address.to_string()), json!({ "tls": { "caFile": authority.file() } }));
    assert_works(publishing(&redis, trusting(&authority))).await;
    let stranger = Authority::create();
    let entry = with(trusting(&stranger), json!({ "timeoutSeconds": 2 }));
    assert_refused(publishing(&redis, entry), "certificate").await;
}

fn mock() -> MockCluster<'static, DefaultProducerContext> {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("redis", 1, 1).unwrap();
    cluster
}

#[tokio::test]
async fn a_record_counts_only_once_it_is_acknowledged() {
    use RDKafkaRespErr::*;
    let (redis, cluster) = (Redis::start().await, mock());
    let gateway =
        live(publishing(&redis, with(entry(&cluster.bootstrap_servers()), json!({ "heartbeatSeconds": 3600 })))).await;
    let errors = [RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS, RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED];
    cluster.request_errors(RDKafkaApiKey::Produce, &errors);
    redis.run("MSET a 1 b 2").await;
    wait_until_equal(&[&redis], async || topics(records(cluster.bootstrap_servers()).await.unwrap())).await;
    assert!(gateway.metric("redflect_publish_errors_total").await >= 1.0);
    assert_eq!(gateway.metric("redflect_publishes_rejected_total").await, 0.0);
}

#[tokio::test]
async fn a_batch_that_the_broker_refuses_costs_only_the_record_that_it_refuses_again() {
    let (redis, cluster) = (Redis::start().await, mock());
    let settings = json!({ "heartbeatSeconds": 3600, "properties": { "linger.ms": "200" } });
    let gateway = live(publishing(&redis, with(entry(&cluster.bootstrap_servers()), settings))).await;
    cluster.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE; 2]);
    redis.run("MSET a 1 b 2 c 3").await;
    testkit::eventually_equal((3, 1), async || {
        let topics = topics(records(cluster.bootstrap_servers()).await.unwrap());
        (topics.len(), topics.values().filter(|message| message["skipped"] == "too-large").count())
    })
    .await;
    assert_eq!(gateway.metric("redflect_publish_errors_total").await, 0.0);
}

#[tokio::test]
async fn a_broker_that_answers_too_late_is_reported_and_caught_up() {
    let (redis, cluster) = (Redis::start().await, mock());
    let gateway =
        live(publishing(&redis, with(entry(&cluster.bootstrap_servers()), json!({ "timeoutSeconds": 2 })))).await;
    cluster.broker_round_trip_time(1, Duration::from_secs(8)).unwrap();
    redis.run("SET a 1").await;
    gateway.wait_for_state("stale").await;
    cluster.broker_round_trip_time(1, Duration::ZERO).unwrap();
    redis.run("SET a 2").await;
    gateway.wait_for_state("live").await;
    wait_until_equal(&[&redis], async || topics(records(cluster.bootstrap_servers()).await.unwrap())).await;
}
