//! The leg from the sandbox: TLS, the choice of a version of HTTP, HTTP/1.1, and how a connection ends.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response, StatusCode, Version};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use longarm_link::worker::Protocol;
use rustls::server::Acceptor;
use time::OffsetDateTime;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::task::AbortOnDropHandle;

use crate::authority::Authority;
use crate::batched::Batched;
use crate::body::Body;
use crate::failure::{Failure, explain};
use crate::limits::{
    HANDSHAKE_TIMEOUT, IDLE_TIMEOUT, LINGER, MAX_BUFFER_BYTES, MAX_HEAD_BYTES, MAX_HEADERS, REQUEST_HEAD_TIMEOUT,
};
use crate::relay::Relay;
use crate::upstream::Tls;
use crate::{CaMaterial, Connection, Error, Io, RequestError, Session, body, client, flight, http2, judge};

pub struct Settings {
    pub ca: CaMaterial,
    pub leaf_lifetime: Duration,
    /// Its ALPN list is replaced by what the broker speaks.
    pub upstream_tls: rustls::ClientConfig,
}

pub struct Broker {
    authority: Authority,
    upstream_tls: Tls,
}

impl Broker {
    pub fn new(settings: Settings) -> Result<Self, Error> {
        let Settings { ca, leaf_lifetime, upstream_tls } = settings;
        Ok(Self { authority: Authority::new(&ca, leaf_lifetime)?, upstream_tls: Tls::new(upstream_tls) })
    }

    /// Serves one connection from a sandbox, from its first byte, until it ends. Dropping the future ends both legs.
    // Boxed and not generic, so that it is compiled in this crate, as one unit, and not in each caller's.
    pub fn serve(&self, io: Box<dyn Io>, connection: Connection, session: Arc<dyn Session>) -> BoxFuture<'_, ()> {
        Box::pin(self.serve_protocol(io, Relay::new(connection, session, &self.upstream_tls)))
    }

    /// Makes one request on a connection of its own. Dropping the future or the response's body ends it.
    pub async fn request(
        &self,
        connection: Connection,
        session: Arc<dyn Session>,
        request: Request<Bytes>,
    ) -> Result<Response<Body>, RequestError> {
        client::send(Relay::new(connection, session, &self.upstream_tls), request).await
    }

    async fn serve_protocol(&self, io: Box<dyn Io>, mut relay: Relay) {
        match relay.connection.protocol {
            Protocol::Http => serve_http(io, Version::HTTP_11, Arc::new(relay)).await,
            Protocol::Other => refuse_other(io, &relay).await,
            Protocol::Tls => {
                let handshake = timeout(HANDSHAKE_TIMEOUT, self.accept_tls(io, &mut relay)).await;
                match handshake.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
                    Ok(io) => {
                        let chose_http2 = io.get_ref().1.alpn_protocol() == Some(http2::ALPN);
                        let version = if chose_http2 { Version::HTTP_2 } else { Version::HTTP_11 };
                        serve_http(Box::new(io), version, Arc::new(relay)).await;
                    }
                    Err(error) => {
                        let target = &relay.connection.target;
                        let text = format!("The client's TLS handshake for {target} failed: {error}.");
                        relay.record(&relay.obstacle().await.unwrap_or(Failure::forbidden(text)), false);
                    }
                }
            }
        }
    }

    async fn accept_tls(&self, io: Box<dyn Io>, relay: &mut Relay) -> io::Result<TlsStream<Box<dyn Io>>> {
        let start = LazyConfigAcceptor::new(Acceptor::default(), io).await?;
        relay.server_name = start.client_hello().server_name().map(str::parse).transpose().map_err(io::Error::other)?;
        // The leaf is for the name that the client will check, or it could not read why a mismatch is refused.
        let host = relay.server_name.as_ref().unwrap_or(&relay.connection.target.host);
        let config = self.authority.server_config(host, OffsetDateTime::now_utc()).map_err(|error| {
            tracing::error!(%host, %error, "no certificate could be issued");
            io::Error::other(error)
        })?;
        start.into_stream(config).await
    }
}

async fn serve_http(io: Box<dyn Io>, version: Version, relay: Arc<Relay>) {
    let (supervision, watch) = (flight::supervise(relay.clone()), relay.watch.clone());
    // A task of its own, or both would be polled several times for each request.
    let until_idle = AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::select! {
            () = supervision => {}
            () = watch.silence(IDLE_TIMEOUT) => {}
        }
    }));
    let service = async {
        match version {
            Version::HTTP_2 => http2::serve(io, &relay).await,
            _ => relay.upstream.convoy.lead(serve_http1(io, &relay)).await,
        }
    };
    tokio::select! {
        () = service => {}
        _ = until_idle => {}
    }
    // A refused connection is on record even if it never carried a request.
    if !relay.is_on_record()
        && let Some(failure) = relay.obstacle().await
    {
        relay.record(&failure, false);
    }
}

async fn serve_http1(io: Box<dyn Io>, relay: &Arc<Relay>) {
    let shared = relay.clone();
    let service = service_fn(move |request: Request<_>| {
        let relay = shared.clone();
        async move { Ok::<_, Infallible>(relay.answer(request.map(body::incoming)).await) }
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_HEAD_TIMEOUT)
        .max_headers(MAX_HEADERS)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(MAX_BUFFER_BYTES)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(relay.watch.over(Box::new(Batched::new(io)))), service)
        .with_upgrades();

    match (&mut connection).await {
        Ok(()) => {}
        // hyper has answered already.
        Err(error) if error.is_parse() => {
            let mut failure = judge::malformed(&relay.connection.target, &explain(&error));
            if error.is_parse_too_large() {
                failure.status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
            }
            relay.record(&failure, true);
        }
        Err(_) => return,
    }
    match (connection.into_parts(), relay.take_websocket()) {
        (Some(parts), _) => {
            relay.upstream.close();
            close(parts.io.into_inner(), b"").await;
        }
        (None, Some(websocket)) => websocket.carry().await,
        (None, None) => {}
    }
}

async fn refuse_other(io: Box<dyn Io>, relay: &Relay) {
    let failure = relay.obstacle().await.unwrap_or_else(|| {
        let target = &relay.connection.target;
        Failure::forbidden(format!(
            "Protocol not allowed: the connection to {target} carries neither HTTP nor TLS, \
             and a host in the environment's longarm.rules takes nothing else."
        ))
    });
    relay.record(&failure, false);
    close(io, format!("{}\r\n", failure.text.replace(['\r', '\n'], " ")).as_bytes()).await;
}

/// Closing with input unread would reset the connection, and the client might lose the last thing it was sent.
async fn close(mut io: impl Io, last_words: &[u8]) {
    let linger = async {
        io.write_all(last_words).await?;
        io.shutdown().await.ok();
        tokio::io::copy(&mut io, &mut tokio::io::sink()).await
    };
    timeout(LINGER, linger).await.ok();
}
