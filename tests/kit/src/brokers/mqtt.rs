//! Just enough of MQTT 5 to read what Mosquitto retains, and to retain something.

use std::collections::BTreeMap;
use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::{Broker, Record};

const PUBLISH: u8 = 3;
const PINGRESP: u8 = 13;

pub struct Client(BufReader<TcpStream>);

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

fn take_text(bytes: &mut &[u8]) -> String {
    let length = u16::from_be_bytes(bytes.split_off(..2).unwrap().try_into().unwrap());
    String::from_utf8(bytes.split_off(..usize::from(length)).unwrap().to_vec()).unwrap()
}

async fn read_length(source: &mut (impl AsyncReadExt + Unpin)) -> io::Result<usize> {
    let mut length = 0;
    for shift in [0, 7, 14, 21] {
        let byte = source.read_u8().await?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    Ok(length)
}

impl Client {
    pub async fn connect(broker: &Broker) -> io::Result<Self> {
        let mut client = Self(BufReader::new(TcpStream::connect(broker.address()).await?));
        client.0.get_ref().set_nodelay(true)?;
        client.send(0x10, &[&text("MQTT"), &[5, 2, 0, 0, 0], &text("")]).await?;
        assert_eq!(client.receive().await?.1[1], 0, "the broker refused the connection");
        Ok(client)
    }

    /// Returns what is retained.
    pub async fn subscribe(&mut self, filter: &str) -> io::Result<Vec<Record>> {
        self.send(0x82, &[&[0, 1, 0], &text(filter), &[0]]).await?;
        self.received().await
    }

    pub async fn retain(&mut self, topic: &str, payload: &[u8]) -> io::Result<()> {
        self.send(0x31, &[&text(topic), &[0], payload]).await?;
        self.received().await.map(drop)
    }

    /// What has arrived since the last call. Mosquitto answers a ping after all that it has queued.
    pub async fn received(&mut self) -> io::Result<Vec<Record>> {
        self.send(0xc0, &[]).await?;
        let mut records = Vec::new();
        loop {
            match self.receive().await? {
                (PINGRESP, _) => return Ok(records),
                (PUBLISH, body) => {
                    let mut rest = &body[..];
                    let (topic, length) = (take_text(&mut rest), read_length(&mut rest).await?);
                    let (mut properties, payload) = rest.split_at(length);
                    let mut metadata = BTreeMap::new();
                    while let Some(kind) = properties.split_off_first() {
                        assert_eq!(*kind, 0x26, "only user properties are expected");
                        metadata.insert(take_text(&mut properties), take_text(&mut properties));
                    }
                    records.push(Record { topic, payload: (!payload.is_empty()).then(|| payload.to_vec()), metadata });
                }
                _ => {}
            }
        }
    }

    async fn send(&mut self, first: u8, parts: &[&[u8]]) -> io::Result<()> {
        let body = parts.concat();
        assert!(body.len() < 128, "only short packets are supported");
        self.0.write_all(&[&[first, body.len() as u8], &body[..]].concat()).await
    }

    async fn receive(&mut self) -> io::Result<(u8, Vec<u8>)> {
        let kind = self.0.read_u8().await? >> 4;
        let mut body = vec![0; read_length(&mut self.0).await?];
        self.0.read_exact(&mut body).await?;
        Ok((kind, body))
    }
}
