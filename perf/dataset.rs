//! Keys of about 1 KB of each type, how to rewrite and read them, and the topics that they must give.

use std::fmt::Write;

use testkit::gateway::Gateway;

use crate::wire::{self, encode};

const ITEMS: usize = 32;
pub const TYPES: [&str; 7] = ["string", "list", "hash", "set", "zset", "json", "timeseries"];

/// Key `i` is `TYPE:i`, with the types taken in turn. Each rewrite raises `version`.
pub struct Dataset {
    pub types: Vec<&'static str>,
    pub keys: usize,
    pub version: usize,
}

/// 32 bytes that differ from key to key, and do not sort as they were written.
fn item(key: usize, index: usize) -> String {
    format!("{:016x}{key:012}{index:04}", ((key * 64 + index + 1) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15))
}

fn quoted(items: impl IntoIterator<Item = String>) -> String {
    format!("[\"{}\"]", items.into_iter().collect::<Vec<_>>().join("\",\""))
}

fn sample(index: usize) -> (String, String) {
    ((1_700_000_000_000 + index * 1000).to_string(), format!("{}.25", 20 + index))
}

impl Dataset {
    fn kind(&self, key: usize) -> &'static str {
        self.types[key % self.types.len()]
    }

    /// The first item is the one that a rewrite changes.
    fn items(&self, key: usize) -> impl Iterator<Item = String> {
        (0..ITEMS).map(move |index| item(key, if index == 0 { ITEMS + self.version } else { index }))
    }

    /// A hash's 32 bytes for each field are its name and its value.
    fn fields(&self, key: usize) -> impl Iterator<Item = (String, String)> {
        self.items(key)
            .enumerate()
            .map(|(index, item)| (format!("field-{:02}", index * 13 % ITEMS), item[..24].to_owned()))
    }

    pub fn load(&self, port: u16) {
        wire::pipeline(port, |stream| {
            for first in (0..self.keys).step_by(256) {
                let mut commands = Vec::new();
                (first..self.keys.min(first + 256)).for_each(|key| self.create(&mut commands, key));
                std::io::Write::write_all(stream, &commands).unwrap();
            }
        });
    }

    fn create(&self, out: &mut Vec<u8>, key: usize) {
        let name = format!("{}:{key}", self.kind(key));
        let (command, rest): (_, Vec<String>) = match self.kind(key) {
            "string" => ("SET", vec![self.items(key).collect()]),
            "list" => ("RPUSH", self.items(key).collect()),
            "hash" => ("HSET", self.fields(key).flat_map(<[_; 2]>::from).collect()),
            "set" => ("SADD", (1..=ITEMS).map(|index| item(key, index)).collect()),
            "zset" => ("ZADD", (0..ITEMS).flat_map(|index| [format!("{index}.5"), item(key, index)]).collect()),
            "json" => ("JSON.SET", vec!["$".into(), quoted(self.items(key))]),
            _ => {
                encode(out, &["TS.CREATE", &name, "CHUNK_SIZE", "256"]);
                let samples = (0..ITEMS).map(sample).flat_map(|(time, value)| [name.clone(), time, value]);
                ("TS.MADD", samples.skip(1).collect())
            }
        };
        encode(out, &[command.to_owned(), name].into_iter().chain(rest).collect::<Vec<_>>());
    }

    /// One command for each key, which takes it to the next version.
    pub fn rewrite(&mut self) -> Vec<u8> {
        self.version += 1;
        let mut out = Vec::new();
        for key in 0..self.keys {
            let (name, new) = (format!("{}:{key}", self.kind(key)), item(key, ITEMS + self.version));
            let (time, value) = sample(ITEMS - 1 + self.version);
            match self.kind(key) {
                "string" | "json" => self.create(&mut out, key),
                "list" => encode(&mut out, &["LSET", &name, "0", &new]),
                "hash" => encode(&mut out, &["HSET", &name, "field-00", &new[..24]]),
                "set" => encode(&mut out, &["SADD", &name, &new]),
                "zset" => encode(&mut out, &["ZINCRBY", &name, "1", &item(key, ITEMS - 1)]),
                _ => encode(&mut out, &["TS.ADD", &name, &time, &value]),
            }
        }
        out
    }

    fn value(&self, key: usize) -> String {
        let joined = |parts: Vec<String>| parts.join(",");
        match self.kind(key) {
            "string" => format!("\"{}\"", self.items(key).collect::<String>()),
            "list" | "json" => quoted(self.items(key)),
            "hash" => {
                let fields: std::collections::BTreeMap<_, _> = self.fields(key).collect();
                serde_json::to_string(&fields).unwrap()
            }
            "set" => quoted(
                (1..=ITEMS + self.version).map(|index| item(key, index)).collect::<std::collections::BTreeSet<_>>(),
            ),
            "zset" => {
                let score = |index: usize| index + if index == ITEMS - 1 { self.version } else { 0 };
                format!(
                    "[{}]",
                    joined((0..ITEMS).map(|index| format!("[\"{}\",{}.5]", item(key, index), score(index))).collect())
                )
            }
            _ => format!(
                "[{}]",
                joined(
                    (0..ITEMS + self.version).map(sample).map(|(time, value)| format!("[{time},{value}]")).collect()
                )
            ),
        }
    }

    /// Compares every topic with what it must be, byte for byte.
    pub async fn check(&self, gateway: &Gateway) {
        check_topics(gateway, self.keys, |key, line| {
            let kind = self.kind(key);
            write!(line, r#"{{"op":"set","topic":"redis/{kind}/{key}","type":"{kind}","value":{}}}"#, self.value(key))
                .unwrap();
        })
        .await;
    }
}

/// The plain way to read a key whose name starts with its type.
pub fn encode_read(out: &mut Vec<u8>, key: &str) {
    match key.split(':').next().unwrap() {
        "string" => encode(out, &["GET", key]),
        "list" => encode(out, &["LRANGE", key, "0", "-1"]),
        "hash" => encode(out, &["HGETALL", key]),
        "set" => encode(out, &["SMEMBERS", key]),
        "zset" => encode(out, &["ZRANGE", key, "0", "-1", "WITHSCORES"]),
        "json" => encode(out, &["JSON.GET", key]),
        _ => encode(out, &["TS.RANGE", key, "-", "+"]),
    }
}

/// Checks that there are `count` topics, each ending in a number, and that each message is what
/// `expect` writes for that number.
pub async fn check_topics(gateway: &Gateway, count: usize, expect: impl Fn(usize, &mut String)) {
    let (topics, mut expected) = (gateway.text("/v1/topics?select=**").await, String::new());
    for line in topics.lines() {
        expected.clear();
        expect(line.split('"').nth(7).unwrap().rsplit('/').next().unwrap().parse().unwrap(), &mut expected);
        assert_eq!(line, expected);
    }
    assert_eq!(topics.lines().count(), count);
}

/// Checks topics made by `DEBUG POPULATE`, or like them.
pub async fn check_small_keys(gateway: &Gateway, count: usize) {
    let expect = |key, line: &mut String| {
        write!(line, r#"{{"op":"set","topic":"redis/key/{key}","type":"string","value":"value:{key}"}}"#).unwrap();
    };
    check_topics(gateway, count, expect).await;
}
