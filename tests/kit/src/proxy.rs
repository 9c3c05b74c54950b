//! A TCP proxy that can make connections go silent, as a lost network does.

use std::sync::{Arc, Mutex};

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub struct Proxy {
    pub port: u16,
    /// Each connection's port as the server sees it, and its switch.
    links: Arc<Mutex<Vec<(u16, CancellationToken)>>>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn start(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, links) = (listener.local_addr().unwrap().port(), Arc::new(Mutex::new(Vec::new())));
        let known = links.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut client, _)) = listener.accept().await {
                let Ok(mut server) = TcpStream::connect(("127.0.0.1", server_port)).await else { continue };
                let silence = CancellationToken::new();
                known.lock().unwrap().push((server.local_addr().unwrap().port(), silence.clone()));
                connections.spawn(async move {
                    let _ = (client.set_nodelay(true), server.set_nodelay(true));
                    if silence
                        .run_until_cancelled(tokio::io::copy_bidirectional(&mut client, &mut server))
                        .await
                        .is_none()
                    {
                        std::future::pending::<()>().await;
                    }
                });
            }
        });
        Self { port, links, _task: AbortOnDropHandle::new(task) }
    }

    /// Stops passing bytes on the connections whose ports, as the server sees them, are `chosen`. They
    /// stay open. Returns how many there were.
    pub fn silence(&self, chosen: impl Fn(u16) -> bool) -> usize {
        let mut links = self.links.lock().unwrap();
        links.extract_if(.., |(port, _)| chosen(*port)).map(|(_, switch)| switch.cancel()).count()
    }
}
