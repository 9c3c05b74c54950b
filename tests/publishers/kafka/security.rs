//! TLS and SASL, by way of a front for tansu that demands both.

use std::io;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::json;
use testkit::brokers::Broker;
use testkit::certificates::Authority;
use testkit::redis::Redis;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::entry;
use crate::{assert_refused, assert_works, publishing, with};

const SASL_HANDSHAKE: u8 = 17;
const API_VERSIONS: u8 = 18;
const SASL_AUTHENTICATE: u8 = 36;

fn acceptor(authority: &Authority) -> TlsAcceptor {
    let (provider, mut roots) = (Arc::new(rustls::crypto::aws_lc_rs::default_provider()), RootCertStore::empty());
    roots.add(CertificateDer::from_pem_file(authority.file()).unwrap()).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
    let identity = authority.issue(&["127.0.0.1"]);
    let (chain, key) =
        (CertificateDer::from_pem_file(identity.certificate), PrivateKeyDer::from_pem_file(identity.key));
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    Arc::new(config.with_client_cert_verifier(clients).with_single_cert(vec![chain.unwrap()], key.unwrap()).unwrap())
        .into()
}

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

async fn read_frame(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut body = vec![0; socket.read_u32().await? as usize];
    socket.read_exact(&mut body).await.map(|_| body)
}

/// Answers SASL's requests itself, and joins the client to the broker once it has the right password.
async fn admit(acceptor: TlsAcceptor, socket: TcpStream, broker: String) -> io::Result<()> {
    let (mut client, mut broker) = (acceptor.accept(socket).await?, TcpStream::connect(broker).await?);
    loop {
        let request = read_frame(&mut client).await?;
        let (kind, id, admitted) = (request[1], &request[4..8], request.ends_with(b"\0me\0hunter2"));
        let answer = match kind {
            API_VERSIONS => {
                broker.write_all(&framed(&request)).await?;
                read_frame(&mut broker).await?
            }
            SASL_HANDSHAKE => [id, &[0, 0, 0, 0, 0, 1, 0, 5], b"PLAIN"].concat(),
            // An error code, no message, no token, and no session lifetime.
            SASL_AUTHENTICATE => [id, &[0, if admitted { 0 } else { 58 }, 0xff, 0xff], &[0; 12]].concat(),
            _ => return Ok(()),
        };
        client.write_all(&framed(&answer)).await?;
        if admitted {
            return tokio::io::copy_bidirectional(&mut client, &mut broker).await.map(drop);
        }
    }
}

#[tokio::test]
async fn tls_client_certificates_and_sasl_work() {
    let (authority, listener) = (Authority::create(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let address = listener.local_addr().unwrap();
    let (redis, broker) = (Redis::start().await, Broker::tansu(Some(address.port())).await);
    let (acceptor, plain) = (acceptor(&authority), broker.address());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(admit(acceptor.clone(), socket, plain.clone()));
        }
    });
    redis.run("SET a 1").await;
    let (identity, stranger) = (authority.issue(&["gateway"]), Authority::create());
    let config = |trusted: &Authority, password: &str, timeout: u32| {
        let tls = json!({ "caFile": trusted.file(), "certFile": identity.certificate, "keyFile": identity.key });
        let sasl = json!({ "mechanism": "PLAIN", "username": "me", "password": password });
        publishing(
            &redis,
            with(entry(&address.to_string()), json!({ "tls": tls, "sasl": sasl, "timeoutSeconds": timeout })),
        )
    };
    assert_works(config(&authority, "hunter2", 15)).await;
    tokio::join!(
        assert_refused(config(&authority, "hunter3", 3), "SASL authentication error"),
        assert_refused(config(&stranger, "hunter2", 3), "certificate"),
    );
}
