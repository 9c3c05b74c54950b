//! Measures the release binary beside its references, and prints a Markdown table. Linux only.
//!
//! `scripts/perf [SECTION...] [--scale FRACTION]` installs the peers and runs this.

#![allow(unreachable_pub, reason = "nothing in a benchmark is public")]

mod brokers;
mod chart;
mod dataset;
mod expiry;
mod fanout;
mod growth;
mod guest;
mod harness;
mod latency;
mod queues;
mod soak;
mod table;
mod throughput;
mod wire;

use std::path::PathBuf;

use clap::Parser;

const SECTIONS: [&str; 16] = [
    "string",
    "list",
    "hash",
    "set",
    "zset",
    "json",
    "timeseries",
    "mixed",
    "latency",
    "fanout",
    "growth",
    "guest",
    "expiry",
    "brokers",
    "queues",
    "soak",
];

#[derive(Parser)]
struct Arguments {
    /// What to measure [default: all but the soak]
    #[arg(value_parser = SECTIONS)]
    sections: Vec<String>,
    /// The share of the full size to use, for a quick look
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Another build to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_redflect"))]
    binary: PathBuf,
    /// Draw the cold and hot rates into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Arguments { sections, scale, binary, chart, .. } = Arguments::parse();
    let binary = &binary.canonicalize().unwrap();
    println!("{}", table::HEADER);
    let is_wanted = |section: &&str| match sections.is_empty() {
        true => *section != "soak",
        false => sections.iter().any(|wanted| wanted == section),
    };
    let mut table = Vec::new();
    for section in SECTIONS.into_iter().filter(is_wanted) {
        let rows = match section {
            "latency" => latency::run(binary, scale).await,
            "fanout" => fanout::run(binary, scale).await,
            "growth" => growth::run(binary, scale).await,
            "guest" => guest::run(binary, scale).await,
            "expiry" => expiry::run(binary, scale).await,
            "brokers" => brokers::run(binary, scale).await,
            "queues" => queues::run(binary, scale).await,
            "soak" => soak::run(binary, scale).await,
            data => throughput::run(binary, scale, data).await,
        };
        rows.iter().for_each(|row| println!("{row}"));
        table.extend(rows);
    }
    if let Some(path) = chart {
        std::fs::write(path, chart::draw(&table)).unwrap();
    }
}
