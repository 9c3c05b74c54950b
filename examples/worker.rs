//! A whole gateway that processes the queue `orders` in its own process.
//!
//! `cargo run --example worker -- run configs/queues.yaml`, and then
//! `curl -d '{"item":"tea","count":2}' http://127.0.0.1:8080/v1/queues/orders/messages`

use std::process::ExitCode;

use redflect::{Delivery, Gateway, Handler, Outcome, async_trait};

#[derive(serde::Deserialize)]
struct Order {
    item: String,
    count: u32,
}

struct Shipping;

#[async_trait]
impl Handler for Shipping {
    async fn handle(&self, delivery: &Delivery) -> Outcome {
        // What does not parse now never will, so it is an error and not a retry.
        let Ok(Order { item, count }) = serde_json::from_slice(delivery.body()) else { return Outcome::Error };
        println!("order {}: shipping {count} of {item:?}", delivery.id());
        Outcome::Success
    }
}

fn main() -> ExitCode {
    redflect::run_cli(Gateway::builder().handler("orders", Shipping))
}
