//! Measures the release binary beside its references, and prints a Markdown table. Linux only.
//!
//! `scripts/perf [SECTION...] [--scale FRACTION]` installs the peers and runs this.

#![allow(unreachable_pub, reason = "nothing in a benchmark is public")]

mod dataset;
mod fanout;
mod growth;
mod guest;
mod harness;
mod latency;
mod table;
mod throughput;
mod wire;

use std::path::PathBuf;

use clap::Parser;

const SECTIONS: [&str; 12] =
    ["string", "list", "hash", "set", "zset", "json", "timeseries", "mixed", "latency", "fanout", "growth", "guest"];

#[derive(Parser)]
struct Arguments {
    /// What to measure [default: all]
    #[arg(value_parser = SECTIONS)]
    sections: Vec<String>,
    /// The share of the full size to use, for a quick look
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Another build to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_redflect"))]
    binary: PathBuf,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Arguments { sections, scale, binary, .. } = Arguments::parse();
    let binary = &binary.canonicalize().unwrap();
    println!("{}", table::HEADER);
    for section in
        SECTIONS.into_iter().filter(|section| sections.is_empty() || sections.iter().any(|wanted| wanted == section))
    {
        let rows = match section {
            "latency" => latency::run(binary, scale).await,
            "fanout" => fanout::run(binary, scale).await,
            "growth" => growth::run(binary, scale).await,
            "guest" => guest::run(binary, scale).await,
            data => throughput::run(binary, scale, data).await,
        };
        rows.iter().for_each(|row| println!("{row}"));
    }
}
