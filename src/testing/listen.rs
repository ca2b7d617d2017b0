//! Serves over loopback sockets.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use futures::{
    StreamExt,
    future::{Either, select},
    stream::FuturesUnordered,
};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kube_client::{Client, Config};
use tokio::{net::TcpListener, task::JoinHandle};

use super::{serve, server::ApiServer};

/// An [`ApiServer`] that is listening for plain HTTP/1.1. Dropping this closes the port and resets every response.
#[derive(Debug)]
#[must_use = "dropping this stops the server"]
pub struct Listening {
    addr: SocketAddr,
    task: JoinHandle<()>,
}

impl ApiServer {
    /// Listens on a free port of 127.0.0.1, in one task. Cancel safe.
    ///
    /// # Errors
    /// If no port can be bound.
    pub async fn listen(&self) -> io::Result<Listening> {
        self.listen_on(0).await
    }

    /// Listens on this port of 127.0.0.1, as a server does that comes back after a restart. Cancel safe.
    ///
    /// # Errors
    /// If the port cannot be bound.
    pub async fn listen_on(&self, port: u16) -> io::Result<Listening> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        Ok(Listening { addr: listener.local_addr()?, task: tokio::spawn(accept(self.clone(), listener)) })
    }
}

async fn accept(server: ApiServer, listener: TcpListener) {
    let mut connections = FuturesUnordered::new();
    loop {
        let accepted = if connections.is_empty() {
            listener.accept().await
        } else {
            match select(std::pin::pin!(listener.accept()), connections.next()).await {
                Either::Left((accepted, _)) => accepted,
                Either::Right(_) => continue,
            }
        };
        let Ok((socket, _)) = accepted else {
            // Most likely out of file descriptors.
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        let server = server.clone();
        let service = service_fn(move |request| serve::handle(server.clone(), request));
        connections.push(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

impl Listening {
    /// The address that it listens on.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// A configuration for this address with kube's defaults, its retries of 429, 503 and 504 included.
    pub fn config(&self) -> Config {
        Config::new(format!("http://{}", self.addr).parse().expect("a socket address makes a valid URL"))
    }

    /// A client for this address that does not retry.
    ///
    /// # Errors
    /// If kube cannot set up its connector.
    pub fn client(&self) -> kube_client::Result<Client> {
        let mut config = self.config();
        config.default_retry = false;
        Client::try_from(config)
    }

    /// Stops, and waits until the port and every connection are closed. If cancelled, it still stops.
    pub async fn shutdown(mut self) {
        self.task.abort();
        let _ = (&mut self.task).await;
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.task.abort();
    }
}
