//! Pause, resume, resync and `verify`.

use serde_json::json;
use testkit::eventually_equal;
use testkit::gateway::{Gateway, Output, run_command};
use testkit::redis::{Redis, command, module_arguments};

use crate::guest::fill;
use crate::{BINARY, follow, gateway_connections, live_gateway, reflect, story};

async fn verify(gateway: &Gateway) -> Output {
    run_command(BINARY, &["verify", gateway.config_file().to_str().unwrap()]).await
}

#[tokio::test]
async fn a_paused_service_leaves_redis_alone_and_catches_up_on_resuming() {
    let redis = Redis::start().await;
    redis.run("MSET same 1 gone 1").await;
    let gateway = reflect(&redis).await;
    let subscriber = follow(&gateway).await;
    let paused = run_command(BINARY, &["service", "pause", "test", "--url", &gateway.url()]).await;
    assert!(paused.stdout.starts_with("test: paused, 2 topics"), "{paused:?}");
    eventually_equal(0, async || gateway_connections(&redis).await.len()).await;
    redis.run("DEL gone").await;
    assert_eq!(gateway.post("/v1/admin/services/test/resync").await.0, 409);

    assert_eq!(gateway.post("/v1/admin/services/test/resume").await.0, 200);
    eventually_equal(["paused", "stale", "remove gone", "live"], async || story(&subscriber.messages())).await;
    subscriber.take_messages();
    assert_eq!(gateway.post("/v1/admin/services/test/resync").await.1["state"], "stale");
    eventually_equal(["stale", "live"], async || story(&subscriber.messages())).await;
    assert_eq!(gateway.post("/v1/admin/services/other/pause").await.0, 404);
}

#[tokio::test]
async fn verify_lists_what_is_missing_different_and_extra() {
    let redis = Redis::start_with(&module_arguments()).await;
    fill(&redis, 20, 5).await;
    redis.run(r#"MSET changed 1 gone 1 \xff \xfe doc {"a":1}"#).await;
    let rules =
        json!([{ "keys": "list", "last": 2 }, { "keys": "set", "first": 0 }, { "keys": "doc", "jsonStrings": true }]);
    let gateway = live_gateway(json!({ "redisURI": redis.uri(), "rules": rules })).await;
    let equal = verify(&gateway).await;
    assert!(equal.status == 0 && equal.stdout.ends_with("0 missing, 0 different, 0 extra\n"), "{equal:?}");

    gateway.post("/v1/admin/services/test/pause").await;
    eventually_equal(0, async || gateway_connections(&redis).await.len()).await;
    redis.run("SET changed 2; RENAME gone new").await;
    let unequal = verify(&gateway).await;
    let lines: Vec<_> = unequal.stdout.lines().take(3).collect();
    assert_eq!(
        (unequal.status, lines),
        (1, vec!["missing   redis/new", "different redis/changed", "extra     redis/gone"])
    );

    drop(redis);
    let failed = verify(&gateway).await;
    assert!(failed.status == 1 && failed.stderr.contains("Connection refused"), "{failed:?}");
}

#[tokio::test]
async fn verify_tells_keys_that_keep_changing_from_keys_that_are_stuck() {
    let redis = Redis::start().await;
    let gateway = reflect(&redis).await;
    let mut connection = redis.connect().await;
    let write = async {
        for round in 0u64.. {
            let mut pipeline = redis::pipe();
            pipeline
                .add_command(command(&format!("SET brief:{round} x")))
                .add_command(command(&format!("DEL brief:{}", round.saturating_sub(20))));
            (0..20).for_each(|key| _ = pipeline.incr(format!("hot:{key}"), 1));
            pipeline.exec_async(&mut connection).await.unwrap();
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
    };
    let judge = async {
        gateway.wait_for("redis/hot/0", "type", json!("string")).await;
        let working = verify(&gateway).await;
        assert_eq!(working.status, 0, "{working:?}");
        gateway.post("/v1/admin/services/test/pause").await;
        eventually_equal(0, async || gateway_connections(&redis).await.len()).await;
        redis.run("INCR hot:0").await;
        let stuck = verify(&gateway).await;
        assert!(stuck.status == 1 && stuck.stdout.contains("different redis/hot/0"), "{stuck:?}");
    };
    tokio::select! {
        () = write => {}
        () = judge => {}
    }
}
