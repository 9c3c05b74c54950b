//! Tokens on the command line and in the log.

use reqwest::Method;
use serde_json::json;
use testkit::gateway::{Gateway, run_command, run_with_variables};
use testkit::redis::Redis;

use crate::client::Client;
use crate::{BINARY, ROOT, SECRET, config, get_as, mint, outcome, per_user, request, start};

#[tokio::test]
async fn a_minted_token_has_its_claims_and_grants() {
    let redis = Redis::start().await;
    redis.run("SET blue:ada 1; SET blue:bo 1").await;
    let jwt = json!({ "secret": SECRET, "issuer": "i", "audience": "a", "grants": ["read:redis/{team}/{sub}"] });
    let gateway = start(&redis, json!({ "auth": { "jwt": jwt } })).await;
    let file = gateway.config_file();
    let mint = async |flags: &str| {
        let arguments: Vec<_> = ["token", file.to_str().unwrap()].into_iter().chain(flags.split(' ')).collect();
        run_command(BINARY, &arguments).await
    };
    let token = mint("--sub ada --claim team=blue --grant metrics").await.stdout;
    for (path, expected) in [
        ("/v1/topics/redis/blue/ada", "200"),
        ("/v1/topics/redis/blue/bo", "403 forbidden"),
        ("/metrics", "200"),
        ("/v1/admin/status", "403 forbidden"),
    ] {
        assert_eq!(get_as(&gateway, token.trim(), path).await, expected, "{path}");
    }
    let brief = mint("--grant metrics --ttl 1s").await.stdout;
    testkit::eventually_equal("401 token-expired", async || get_as(&gateway, brief.trim(), "/metrics").await).await;
    for wrong in ["--grant root", "--ttl 0s", "--ttl soon", "--claim exp=1", "--claim team"] {
        assert_eq!(mint(wrong).await.status, 2, "{wrong}");
    }
}

#[tokio::test]
async fn the_client_commands_send_a_token() {
    let redis = Redis::start().await;
    let gateway = start(&redis, json!({ "auth": {} })).await;
    let (url, file) = (gateway.url(), gateway.config_file());
    let file = file.to_str().unwrap();
    for command in [&["status"][..], &["service", "resync", "test"], &["verify", file]] {
        let arguments = [command, &["--url", &url]].concat();
        let refused = run_command(BINARY, &arguments).await;
        assert!(refused.status == 1 && refused.stderr.contains("--token"), "{refused:?}");
        assert_eq!(run_command(BINARY, &[&arguments[..], &["--token", ROOT]].concat()).await.status, 0);
        assert_eq!(run_with_variables(BINARY, &arguments, &[("REDFLECT_TOKEN", ROOT)]).await.status, 0);
    }
    let watched = run_command(BINARY, &["watch", "a**", "--url", &url, "--token", ROOT]).await;
    assert!(watched.status == 2 && watched.stderr.contains("at most one `*`"), "{watched:?}");
    let minted = run_command(BINARY, &["token", file]).await;
    assert!(minted.status == 2 && minted.stderr.contains("no auth.jwt.secret"), "{minted:?}");
}

#[tokio::test]
async fn no_token_reaches_the_log_at_any_level() {
    let redis = Redis::start().await;
    let mut gateway = Gateway::spawn_with_variables(BINARY, config(&redis, per_user()), &[], &[("RUST_LOG", "trace")]);
    gateway.wait_until_listening().await;
    let tokens = [mint(json!({ "sub": "ada" })), mint(json!({ "exp": 1 })), ROOT.into(), "a-wrong-token".into()];
    for token in &tokens {
        get_as(&gateway, token, "/v1/tree").await;
        outcome(request(&gateway, Method::POST, "/v1/admin/services/test/resync").query(&[("access_token", token)]))
            .await;
        let mut client = Client::connect(&gateway, ROOT).await;
        client.send(json!({ "op": "auth", "token": token })).await;
        assert!(!client.next().await.to_string().contains(token));
    }
    gateway.sign_in(ROOT);
    assert_eq!(gateway.metric("redflect_http_refused_tokens_total").await, 6.0);
    let log = gateway.process.log();
    assert!(log.contains("listening on"));
    for secret in tokens.iter().map(String::as_str).chain([SECRET]) {
        assert!(!log.contains(secret) && !log.contains(&const_hex::encode(secret)), "{secret} is in the log");
    }
}
