//! `redflect status` and `redflect service`.

use clap::ValueEnum;
use reqwest::Method;
use serde_json::Value;

use super::arguments::{Service, Status};
use super::remote::Remote;
use super::{Failure, print};

pub(super) async fn status(arguments: Status) -> Result<(), Failure> {
    let status = Remote::new(&arguments.target)?.json(Method::GET, &["v1", "admin", "status"]).await?;
    if arguments.json {
        return print(status);
    }
    items(&status["services"]).try_for_each(print_service)
}

pub(super) async fn command_service(arguments: Service) -> Result<(), Failure> {
    let command = arguments.command.to_possible_value().unwrap_or_default();
    let path = ["v1", "admin", "services", &arguments.name, command.get_name()];
    print_service(&Remote::new(&arguments.target)?.json(Method::POST, &path).await?)
}

fn print_service(service: &Value) -> Result<(), Failure> {
    let reason = service["reason"].as_str().map(|reason| format!(" ({reason})")).unwrap_or_default();
    print(format_args!(
        "{}: {}, {} topics{reason}",
        text(&service["name"]),
        text(&service["state"]),
        service["topics"]
    ))?;
    for primary in items(&service["primaries"]) {
        let condition = primary["changeSource"].as_str().unwrap_or("not connected");
        print(format_args!("  from {}: {condition}", text(&primary["address"])))?;
        items(&primary["notes"]).try_for_each(|note| print(format_args!("    {}", text(note))))?;
    }
    items(&service["publishers"]).try_for_each(|publisher| {
        let (name, state) = (text(&publisher["name"]), text(&publisher["state"]));
        print(format_args!("  to {name}: {state}, {} keys owed", publisher["owedKeys"]))
    })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
