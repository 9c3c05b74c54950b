//! Following the primary that Sentinel names.

use serde_json::json;
use testkit::gateway::{Gateway, reflecting};
use testkit::oracle::wait_until_equal;
use testkit::sentinel::{SENTINEL_PASSWORD, Sentinels};
use testkit::{eventually, eventually_equal};

use crate::{BINARY, follow, live_gateway, story};

pub(crate) async fn reflect_sentinels(deployment: &Sentinels, uri_options: &str) -> Gateway {
    let uri = deployment.uri().replace('#', &format!("{uri_options}#"));
    live_gateway(json!({ "redisURI": uri, "sentinelPassword": SENTINEL_PASSWORD, "rescanIntervalSeconds": 0 })).await
}

#[tokio::test]
async fn a_forced_failover_is_followed_while_the_old_primary_still_answers() {
    let deployment = Sentinels::start(1, "").await;
    deployment.servers[0].run("SET kept 1; WAIT 1 0").await;
    let gateway = reflect_sentinels(&deployment, "").await;
    let subscriber = follow(&gateway).await;
    deployment.fail_over().await;
    eventually_equal(deployment.servers[1].address(), async || {
        gateway.service().await["primaries"][0]["address"].take()
    })
    .await;
    subscriber.wait_for_state("live").await;

    // The promoted replica never had the notification flags.
    deployment.servers[1].run("SET after 1").await;
    wait_until_equal(&[&deployment.servers[1]], async || subscriber.topics()).await;
    assert_eq!(
        story(&subscriber.messages()).iter().filter(|line| line.contains(' ')).collect::<Vec<_>>(),
        ["set after=1"]
    );
}

#[tokio::test]
async fn a_frozen_primary_and_a_dead_sentinel_are_left_behind() {
    let mut deployment = Sentinels::start(3, "").await;
    let gateway = reflect_sentinels(&deployment, "").await;
    deployment.sentinels[0].process.kill();
    deployment.servers[0].process.signal("STOP");
    eventually("the replica takes writes", async || deployment.servers[1].try_query::<()>("SET after 1").await).await;
    gateway.wait_for("redis/after", "value", json!("1")).await;
    gateway.wait_for_state("live").await;
}

#[tokio::test]
async fn without_sentinels_the_last_primary_is_followed_and_called_stale() {
    let mut deployment = Sentinels::start(1, "").await;
    let gateway = reflect_sentinels(&deployment, "").await;
    deployment.sentinels[0].process.kill();
    assert!(gateway.wait_for_state("stale").await["reason"].as_str().unwrap().contains("cannot use Sentinel"));
    deployment.servers[0].run("SET k 1").await;
    gateway.wait_for("redis/k", "value", json!("1")).await;
    deployment.sentinels[0].restart().await;
    gateway.wait_for_state("live").await;
}

#[tokio::test]
async fn a_wrong_name_or_password_is_explained() {
    let deployment = Sentinels::start(1, "").await;
    for (uri, password, why) in [
        (deployment.uri() + "x", SENTINEL_PASSWORD, "No such master with that name"),
        (deployment.uri(), "wrong", "refused the user or password"),
    ] {
        let gateway =
            Gateway::start(BINARY, reflecting(json!({ "redisURI": uri, "sentinelPassword": password }))).await;
        gateway.process.wait_for_log(why).await;
        assert!(gateway.process.log().contains("cannot use Sentinel at"));
    }
}
