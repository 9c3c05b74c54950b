//! `health`, `completions`, and what `check` and `run` take from their surroundings.

use std::process::Command;

use serde_json::{Value, json};
use testkit::certificates::Authority;
use testkit::eventually_equal;
use testkit::gateway::{Gateway, run_command, run_with_variables};
use testkit::process::{Process, free_port};
use testkit::redis::Redis;

use crate::{BINARY, auth, edit_config, service};

#[tokio::test]
async fn health_finds_a_gateway_that_has_only_variables() {
    let mut redis = Redis::start().await;
    redis.process.kill();
    let mut gateway = Gateway::spawn(BINARY, Value::Null, &["--redis", &redis.uri()]);
    gateway.wait_until_listening().await;
    let listen = format!("127.0.0.1:{}", gateway.port);
    let ask = async |arguments: &[&str]| run_with_variables(BINARY, arguments, &[("REDFLECT_LISTEN", &listen)]).await;
    assert_eq!(ask(&["health"]).await.status, 0);
    let unready = ask(&["health", "--ready"]).await;
    assert!(unready.status == 1 && unready.stderr.contains("service default is syncing"), "{unready:?}");
    redis.restart().await;
    eventually_equal(0, async || ask(&["health", "--ready"]).await.status).await;

    gateway.process.signal("STOP");
    let silent = ask(&["health"]).await;
    assert!(silent.status == 1 && silent.stderr.contains("did not answer"), "{silent:?}");
    gateway.process.kill();
    assert_eq!(ask(&["health"]).await.status, 1);
}

#[tokio::test]
async fn health_finds_a_second_listener_behind_tls_and_auth() {
    let (redis, authority, operations) = (Redis::start().await, Authority::create(), free_port());
    let identity = authority.issue(&["gateway.test"]);
    let tls = json!({ "certFile": identity.certificate, "keyFile": identity.key });
    let http = json!({ "tls": tls, "operationsListen": "127.0.0.1:${OPERATIONS_PORT}" });
    let config = json!({ "http": http, "auth": auth("${SECRET}"), "services": [service("a", &redis)] });
    let port = operations.to_string();
    let variables = [("OPERATIONS_PORT", port.as_str()), ("SECRET", "0123456789abcdef")];
    let gateway = Gateway::spawn_with_variables(BINARY, config, &[], &variables);
    gateway.process.wait_for_log("metrics, health and admin are on").await;

    // Neither the secret nor an edit that is not reloaded yet is the check's concern.
    edit_config(&gateway, |config| config["services"] = json!("unfinished"));
    let file = gateway.config_file();
    let variables = [variables[0], ("REDFLECT_CONFIG", file.to_str().unwrap())];
    let output = run_with_variables(BINARY, &["health"], &variables).await;
    assert_eq!((output.status, output.stdout.as_str()), (0, "ok\n"), "{output:?}");
    let named = run_command(BINARY, &["health", "--url", &format!("https://127.0.0.1:{port}")]).await;
    assert!(named.status == 1 && named.stderr.contains("certificate"), "{named:?}");
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let script = r#"
        source <("$0" completions bash)
        COMP_WORDS=(redflect "$@") COMP_CWORD=$#
        _redflect redflect "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}""#;
    assert_eq!(run_command("bash", &["-c", script, BINARY, "rel"]).await.stdout, "reload\n");
    assert_eq!(run_command("bash", &["-c", script, BINARY, "run", "--anon"]).await.stdout, "--anonymous-read\n");
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert!(run_command(BINARY, &["completions", shell]).await.stdout.contains("anonymous-read"), "{shell}");
    }
}

#[tokio::test]
async fn check_counts_the_environments_token_as_auth() {
    let file = tempfile::Builder::new().suffix(".yaml").tempfile().unwrap();
    let config = "{ http: { listen: '0.0.0.0:8080' }, services: [ { serviceName: a, serviceType: RedisToTopics } ] }";
    std::fs::write(&file, config).unwrap();
    let arguments = ["check", file.path().to_str().unwrap()];
    assert_eq!(run_command(BINARY, &arguments).await.status, 2);
    assert_eq!(run_with_variables(BINARY, &arguments, &[("REDFLECT_TOKEN", "0123456789abcdef")]).await.status, 0);
    let variables = [("REDFLECT_TOKEN", "short"), ("REDFLECT_CONFIG", arguments[1])];
    let output = run_with_variables(BINARY, &["check"], &variables).await;
    assert!(output.status == 0 && output.stdout.contains("may be guessed"), "{output:?}");
}

#[tokio::test]
async fn a_low_soft_limit_on_open_files_does_not_limit_connections() {
    let (redis, directory, port) = (Redis::start().await, tempfile::tempdir().unwrap(), free_port());
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -S -n 64 && exec "$0" run --redis "$1" --listen "$2""#]);
    command.args([BINARY, &redis.uri(), &format!("127.0.0.1:{port}")]);
    let gateway = Process::spawn(command, directory.path().join("log"));
    gateway.wait_for_log("listening on").await;
    let sockets = (0..100).map(|_| tokio_tungstenite::connect_async(format!("ws://127.0.0.1:{port}/v1/ws")));
    let opened = tokio::time::timeout(testkit::PATIENCE, futures_util::future::try_join_all(sockets)).await;
    assert!(opened.is_ok_and(|sockets| sockets.is_ok()));
}
