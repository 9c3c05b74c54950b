//! Outgoing HTTP: a client, and signed POSTs to a user's endpoint.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::hmac;
use bytes::Bytes;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, ClientBuilder, StatusCode, Url, redirect};
use serde::Deserialize;

use crate::config::{Bounded, ConfigError, Node};
use crate::secret::Secret;
use crate::telemetry::with_causes;
use crate::tls::{TlsFiles, Verify};

/// A client that goes only where it is sent: through no proxy, and after no redirect.
pub(crate) fn client_builder(tls: &TlsFiles) -> Result<ClientBuilder, String> {
    let builder = Client::builder().tls_backend_preconfigured(tls.client_config(Verify::NAME)?);
    Ok(builder
        .no_proxy()
        .redirect(redirect::Policy::none())
        .user_agent(concat!("redflect/", env!("CARGO_PKG_VERSION"))))
}

/// `None` unless `text` is an `http` or `https` URL.
pub(crate) fn http_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// A URL's path or query is often the credential.
    url: Secret,
    secret: Option<Secret>,
    #[serde(default)]
    headers: BTreeMap<String, Secret>,
    timeout_seconds: Option<Bounded<1, 3600>>,
    #[serde(default)]
    tls: TlsFiles,
}

pub(crate) struct NoAnswer {
    /// No connection could be made.
    pub(crate) unreachable: bool,
    pub(crate) text: String,
}

pub(crate) struct Webhook {
    client: Client,
    url: Url,
    key: Option<hmac::Key>,
}

impl Webhook {
    /// Reads `url`, `secret`, `headers`, `timeoutSeconds` and `tls`. Connects to nothing.
    pub(crate) fn read(node: &Node) -> Result<Self, ConfigError> {
        let settings: Settings = node.read()?;
        let url = http_url(settings.url.expose())
            .ok_or_else(|| node.section("url").error("write a URL like https://example.com/changes"))?;
        let mut headers = HeaderMap::new();
        for (name, value) in &settings.headers {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.expose()).ok());
            let (name, value) =
                header.ok_or_else(|| node.section("headers").section(name).error("this is not a valid HTTP header"))?;
            headers.insert(name, value);
        }
        let builder = client_builder(&settings.tls).map_err(|why| node.section("tls").error(why))?;
        let builder =
            builder.default_headers(headers).timeout(settings.timeout_seconds.unwrap_or(Bounded(10)).seconds());
        let client = builder.build().map_err(|error| node.error(with_causes(&error)))?;
        let key = settings.secret.map(|secret| hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes()));
        Ok(Self { client, url, key })
    }

    /// Returns the answer's status, or why there was none. The text names no more of the URL than
    /// its origin.
    ///
    /// With a secret, `Redflect-Signature` is `t=SECONDS,v1=HEX`: the HMAC-SHA256 of `SECONDS.BODY`.
    pub(crate) async fn post(&self, headers: HeaderMap, body: Bytes) -> Result<StatusCode, NoAnswer> {
        let mut request = self.client.post(self.url.clone()).headers(headers);
        if let Some(key) = &self.key {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
            let mut signature = hmac::Context::with_key(key);
            signature.update(format!("{now}.").as_bytes());
            signature.update(&body);
            request =
                request.header("redflect-signature", format!("t={now},v1={}", const_hex::encode(signature.sign())));
        }
        let failure = |error: reqwest::Error| NoAnswer {
            unreachable: error.is_connect(),
            text: format!("{}: {}", self.origin(), with_causes(&error.without_url())),
        };
        let mut response = request.body(body).send().await.map_err(failure)?;
        // A short answer is read to its end, so that the connection can be used again.
        for _ in 0..4 {
            let Ok(Some(_)) = response.chunk().await else { break };
        }
        Ok(response.status())
    }

    pub(crate) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}
