//! What is particular to Kafka: tansu for the protocol, and librdkafka's mock cluster for faults.

mod security;

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::Headers;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{DefaultProducerContext, FutureProducer, FutureRecord};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::{Value, json};
use testkit::PATIENCE;
use testkit::brokers::{Broker, Record, topics};
use testkit::oracle::wait_until_equal;
use testkit::redis::{Redis, command};

use crate::destination::Retaining;
use crate::{assert_refused, live, publishing, run_on, with};

fn client(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("allow.auto.create.topics", "false");
    config
}

fn entry(brokers: &str) -> Value {
    json!({ "type": "kafka", "brokers": brokers, "topic": "redis", "heartbeatSeconds": 1 })
}

fn read(brokers: &str) -> KafkaResult<Vec<Record>> {
    let mut config = client(brokers);
    config.set("group.id", "test").set("enable.auto.commit", "false");
    let consumer: BaseConsumer = config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10").create()?;
    let (mut assignment, mut unread, mut records) = (TopicPartitionList::new(), HashSet::new(), Vec::new());
    for partition in
        consumer.fetch_metadata(Some("redis"), PATIENCE)?.topics().iter().flat_map(|topic| topic.partitions())
    {
        assignment.add_partition_offset("redis", partition.id(), Offset::Offset(0))?;
        unread.insert(partition.id());
    }
    consumer.assign(&assignment)?;
    while !unread.is_empty() {
        match consumer.poll(PATIENCE).expect("a record or the end arrives") {
            Ok(record) => {
                let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap_or_default().to_vec()).unwrap();
                let headers = record.headers().into_iter().flat_map(Headers::iter);
                let metadata = headers.map(|header| (header.key.to_owned(), text(header.value))).collect();
                records.push(Record {
                    topic: text(record.key()),
                    payload: record.payload().map(<[u8]>::to_vec),
                    metadata,
                });
            }
            Err(KafkaError::PartitionEOF(partition)) => _ = unread.remove(&partition),
            Err(error) => return Err(error),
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
async fn a_log_that_ends_in_a_long_batch_is_listed_whole() {
    let (redis, broker) = (Redis::start().await, Tansu::start().await);
    redis.pipe((0..3000).map(|index| command(&format!("SET k:{index} v")))).await;
    let config = publishing(&redis, broker.entry());
    drop(live(config.clone()).await);
    let output = run_on(&config, &["verify"]).await;
    assert_eq!(output.stdout, "test on out: 3000 topics compared, 0 missing, 0 different, 0 extra\n", "{output:?}");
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
