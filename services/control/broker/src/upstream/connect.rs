//! Makes one connection to a host, in whichever version of HTTP the two agree on.

use std::sync::Arc;

use hyper::client::conn::{http1, http2};
use hyper::rt::Executor;
use hyper_util::rt::{TokioIo, TokioTimer};
use longarm_policy::Permit;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::BufReader;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::batched::Batched;
use crate::body::Body;
use crate::convoy::{Convoy, Follower};
use crate::failure::{Failure, explain};
use crate::http2::ALPN as HTTP2;
use crate::lenient::Lenient;
use crate::limits::{
    HANDSHAKE_TIMEOUT, MAX_BUFFER_BYTES, MAX_HEAD_BYTES, MAX_HEADERS, SESSION_TIMEOUT, TLS_READ_BYTES,
    UPSTREAM_CONNECTION_WINDOW_BYTES, UPSTREAM_PING_INTERVAL, UPSTREAM_PING_TIMEOUT, UPSTREAM_STREAM_WINDOW_BYTES,
};
use crate::tasks::Tasks;
use crate::{Session, canary};

const HTTP1: &[u8] = b"http/1.1";

/// What ALPN offers. Most hosts go by their own order of preference.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Offer {
    Http1Only,
    Http1First,
    Http2First,
}

#[derive(Clone)]
pub(crate) struct Tls(TlsConnector);

impl Tls {
    pub fn new(mut config: ClientConfig) -> Self {
        // A resumed TLS session would let a host link one tenant's connection to another's.
        config.resumption = rustls::client::Resumption::disabled();
        Self(Arc::new(config).into())
    }
}

pub(super) enum Connected {
    Http1(Http1),
    /// It closes by itself once this and its streams are gone.
    Http2(http2::SendRequest<Body>),
}

pub(super) struct Http1 {
    pub sender: http1::SendRequest<Body>,
    _driver: Follower,
}

pub(super) struct Connector {
    session: Arc<dyn Session>,
    tls: Option<Tls>,
    tasks: Tasks,
    convoy: Convoy,
}

impl Connector {
    pub fn new(session: Arc<dyn Session>, tls: Option<Tls>, convoy: Convoy) -> Self {
        Self { session, tls, tasks: Tasks::default(), convoy }
    }

    pub async fn connect(&self, permit: &Permit, offer: Offer) -> Result<Connected, Failure> {
        let target = permit.target();
        let too_slow = |step: &str| Failure::timed_out(format!("Could not connect to {target}: {step} took too long."));
        let failed = |cause: String| Failure::bad_gateway(format!("Could not connect to {target}: {cause}."));

        let (mut io, tls) = if longarm_policy::canary::is(&target.host) {
            (canary::connect(), &None)
        } else {
            let dialled = timeout(SESSION_TIMEOUT, self.session.dial(permit)).await;
            (dialled.map_err(|_| too_slow("dialling"))??, &self.tls)
        };
        let mut speaks_http2 = false;
        if let Some(Tls(tls)) = tls {
            let name = ServerName::try_from(target.host.to_string()).map_err(|error| failed(error.to_string()))?;
            let protocols = match offer {
                Offer::Http1Only => vec![HTTP1.into()],
                Offer::Http1First => vec![HTTP1.into(), HTTP2.into()],
                Offer::Http2First => vec![HTTP2.into(), HTTP1.into()],
            };
            let buffered = BufReader::with_capacity(TLS_READ_BYTES, io);
            let handshake = timeout(HANDSHAKE_TIMEOUT, tls.with_alpn(protocols).connect(name, buffered)).await;
            let stream = handshake.map_err(|_| too_slow("the TLS handshake"))?;
            let stream = stream.map_err(|error| failed(format!("the TLS handshake failed: {error}")))?;
            speaks_http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP2);
            io = Box::new(stream);
        }
        if speaks_http2 {
            let (sender, connection) = http2::Builder::new(self.tasks.spawner())
                .timer(TokioTimer::new())
                .initial_stream_window_size(UPSTREAM_STREAM_WINDOW_BYTES)
                .initial_connection_window_size(UPSTREAM_CONNECTION_WINDOW_BYTES)
                .max_header_list_size(MAX_HEAD_BYTES as u32)
                .max_send_buf_size(MAX_BUFFER_BYTES)
                .keep_alive_interval(UPSTREAM_PING_INTERVAL)
                .keep_alive_timeout(UPSTREAM_PING_TIMEOUT)
                .handshake(TokioIo::new(io))
                .await
                .map_err(|error| failed(explain(&error)))?;
            self.tasks.spawner().execute(connection);
            return Ok(Connected::Http2(sender));
        }
        let (sender, connection) = http1::Builder::new()
            .preserve_header_case(true)
            .max_headers(MAX_HEADERS)
            .max_header_size(MAX_HEAD_BYTES)
            .max_buf_size(MAX_BUFFER_BYTES)
            .handshake(TokioIo::new(Lenient::new(Box::new(Batched::new(io)))))
            .await
            .map_err(|error| failed(explain(&error)))?;
        Ok(Connected::Http1(Http1 { sender, _driver: self.convoy.add(connection.with_upgrades()) }))
    }
}
