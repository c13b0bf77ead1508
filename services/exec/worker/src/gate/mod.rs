//! A sandbox's only way out. It answers DNS, and carries each connection to its host or to the broker.

mod dns;
pub mod fuzzing;
mod names;
mod sniff;
mod tunnel;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use longarm_dial::{DialError, Dialler};
use longarm_link::frame::{self, MAX_CONTROL_BYTES};
use longarm_link::worker::{Connect, Dialled, Protocol, Route, SandboxId, ToControl};
use longarm_link::{Link, Socket, Stream};
use longarm_policy::{Host, Permit, Target};
use longarm_sandbox::{Connection, Connections, GateSockets, Programs};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use self::names::Names;
use self::sniff::Opening;

/// For each sandbox. More connections wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 512;
/// Those that wait for an answer leave the rest for allowed hosts.
const MAX_HELD: usize = MAX_CONNECTIONS / 2;
/// How far a held connection is read, to see whether its program is still there.
const MAX_READ_AHEAD_BYTES: usize = 128 << 10;
/// How long a new connection is held while the link is down.
const ROUTE_WAIT: Duration = Duration::from_secs(120);
/// After an accept or a request that failed, as when descriptors run out or the link has just broken.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const COPY_BUFFER_BYTES: usize = 32 << 10;

pub(crate) struct Gate {
    link: watch::Receiver<Option<Link>>,
    dialler: Arc<Dialler>,
}

/// Whose connections a sandbox makes.
pub(crate) struct Tenant {
    pub(crate) session: SandboxId,
    /// It builds the session's environment.
    pub(crate) is_setup: bool,
}

/// One sandbox's side of the gate.
struct Entrance {
    gate: Arc<Gate>,
    tenant: Tenant,
    names: Names,
    programs: Option<Arc<Programs>>,
    room: Arc<Semaphore>,
    waiting_room: Semaphore,
}

struct Routed {
    /// With none, the connection is for the broker.
    permit: Option<Permit>,
    stream: Stream,
    was_held: bool,
}

impl Gate {
    pub(crate) fn new(link: watch::Receiver<Option<Link>>, dialler: Arc<Dialler>) -> Self {
        Self { link, dialler }
    }

    /// Runs until it is dropped, which closes the sandbox's connections.
    pub(crate) async fn serve(
        self: Arc<Self>,
        tenant: Tenant,
        sockets: GateSockets,
        programs: Option<Arc<Programs>>,
    ) -> io::Result<()> {
        let (room, waiting_room) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Semaphore::new(MAX_HELD));
        let entrance = Arc::new(Entrance { gate: self, tenant, names: Names::default(), programs, room, waiting_room });
        let mut listeners = JoinSet::new();
        listeners.spawn(entrance.clone().accept(sockets.tcp));
        sockets.dns.serve(|query| dns::answer(query, &entrance.names)).await
    }

    /// Sends a request as soon as there is a link. It fails only if there will never be one.
    async fn open(&self, request: &ToControl) -> io::Result<Stream> {
        let mut links = self.link.clone();
        loop {
            let link = links.wait_for(Option::is_some).await.map_err(io::Error::other)?.clone();
            if let Some(link) = link
                && let Ok(mut stream) = link.open().await
                && frame::write(&mut stream, request).await.is_ok()
            {
                return Ok(stream);
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

impl Entrance {
    async fn accept(self: Arc<Self>, mut listener: Connections) {
        let mut connections = JoinSet::new();
        while let Ok(place) = self.room.clone().acquire_owned().await {
            let Ok(client) = listener.accept().await else {
                tokio::time::sleep(RETRY_PAUSE).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let entrance = self.clone();
            connections.spawn(async move {
                if let Err(error) = entrance.carry(client).await {
                    tracing::debug!(sandbox = %entrance.tenant.session, %error, "a connection ended early");
                }
                drop(place);
            });
        }
    }

    async fn route(&self, connect: Connect, ends: Option<[SocketAddr; 2]>) -> io::Result<Routed> {
        let (request, mut deadline, mut was_held) = (ToControl::Connect(connect), Instant::now() + ROUTE_WAIT, false);
        let mut stream = timeout_at(deadline, self.gate.open(&request)).await??;
        loop {
            let answered = match timeout_at(deadline, frame::read(&mut stream, MAX_CONTROL_BYTES)).await? {
                Ok(Route::Tunnel(permit)) => return Ok(Routed { permit: Some(permit), stream, was_held }),
                Ok(Route::Broker) => return Ok(Routed { permit: None, stream, was_held }),
                Ok(Route::Identify) => {
                    let program = match self.programs.clone().zip(ends) {
                        Some((programs, [from, to])) => programs.behind(from, to).await,
                        None => None,
                    };
                    frame::write(&mut stream, &program).await
                }
                Ok(Route::Held { seconds }) => {
                    deadline = Instant::now() + Duration::from_secs(seconds.into()) + ROUTE_WAIT;
                    was_held = true;
                    Ok(())
                }
                // It was turned away.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Err(error),
                Err(error) => Err(error),
            };
            if answered.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
                stream = timeout_at(deadline, self.gate.open(&request)).await??;
            }
        }
    }

    async fn carry(&self, Connection { dialled, from, stream: mut client }: Connection) -> io::Result<()> {
        if names::is_sandboxes_own(dialled.ip()) {
            // Only the gate's own listener is there, and loopback never leaves the sandbox.
            return Ok(());
        }
        let Some(mut opening) = sniff::opening(&mut client, dialled.port()).await? else { return Ok(()) };
        let (host, fault) = destination(self.names.name_of(dialled.ip()), dialled.ip().into(), &opening);
        let target = Target { host, port: dialled.port() };
        let (Tenant { session, is_setup }, seat) = (&self.tenant, self.waiting_room.try_acquire());
        let (protocol, from_setup, cannot_wait) = (opening.protocol, *is_setup, seat.is_err());
        let connect = Connect { sandbox: session.clone(), target, protocol, fault, from_setup, cannot_wait };
        let Routed { permit, mut stream, was_held } = self.route(connect, from.map(|from| [from, dialled])).await?;
        drop(seat);
        // A request that its program gave up on, and may have sent again since, must not be delivered.
        if was_held && protocol == Protocol::Http && has_hung_up(&mut client, &mut opening.bytes) {
            return Ok(());
        }
        if let Some(permit) = permit {
            let report = match self.gate.dialler.dial(&permit).await {
                Ok(upstream) => {
                    let ends = (session.clone(), permit.target().clone());
                    return self.gate.tunnel(ends, stream, client, &opening.bytes, upstream).await;
                }
                Err(DialError::Refused(why)) => Dialled::Refused(why),
                Err(DialError::Failed(why)) => Dialled::Failed(why),
            };
            frame::write(&mut stream, &report).await?;
        }
        let client = stream.hand_over(opening.bytes.into(), client).await?;
        splice(client, &[], stream).await
    }
}

/// The host that a connection is for, and why it must be refused if it is in two minds about that.
///
/// `resolved` is the name that the gate gave the dialled address to. A program that dials a bare address, or one that
/// it looked up before the worker restarted, goes where its first bytes say: only that host is ever dialled.
fn destination(resolved: Option<Host>, address: Host, opening: &Opening) -> (Host, Option<String>) {
    let speaker = if opening.protocol == Protocol::Tls { "TLS" } else { "The Host header" };
    match (resolved, opening.host.clone()) {
        (Some(dialled), Some(named)) if dialled != named => {
            let fault = format!("{speaker} names {named}, but the connection is to {dialled}. They must agree.");
            (dialled, Some(fault))
        }
        (Some(dialled), None) if opening.protocol != Protocol::Other => {
            let fault = format!("{speaker} must name the host, {dialled}.");
            (dialled, Some(fault))
        }
        (resolved, named) => (resolved.or(named).unwrap_or(address), None),
    }
}

/// What it has sent meanwhile is added to `sent`.
fn has_hung_up(client: &mut (impl AsyncRead + Unpin), sent: &mut Vec<u8>) -> bool {
    while sent.len() < MAX_READ_AHEAD_BYTES {
        match client.read_buf(sent).now_or_never() {
            Some(Ok(0) | Err(_)) => return true,
            Some(Ok(_)) => {}
            None => break,
        }
    }
    false
}

async fn splice(mut client: impl Socket, first: &[u8], mut far: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    far.write_all(first).await?;
    let copied = tokio::io::copy_bidirectional_with_sizes(&mut client, &mut far, COPY_BUFFER_BYTES, COPY_BUFFER_BYTES);
    copied.await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decide(resolved: Option<&str>, protocol: Protocol, named: Option<&str>) -> (String, bool) {
        let host = |name: &str| name.parse::<Host>().unwrap();
        let opening = Opening { bytes: Vec::new(), protocol, host: named.map(host) };
        let (host, fault) = destination(resolved.map(host), host("192.0.2.1"), &opening);
        (host.to_string(), fault.is_some())
    }

    #[test]
    fn a_connection_must_name_the_host_that_it_dialled() {
        assert_eq!(decide(Some("a.test"), Protocol::Tls, Some("a.test")), ("a.test".into(), false));
        assert_eq!(decide(Some("a.test"), Protocol::Tls, Some("b.test")), ("a.test".into(), true));
        assert_eq!(decide(Some("a.test"), Protocol::Tls, None), ("a.test".into(), true));
        assert_eq!(decide(Some("a.test"), Protocol::Other, None), ("a.test".into(), false));
    }

    #[test]
    fn a_bare_address_goes_where_its_first_bytes_say() {
        assert_eq!(decide(None, Protocol::Http, Some("b.test")), ("b.test".into(), false));
        assert_eq!(decide(None, Protocol::Tls, None), ("192.0.2.1".into(), false));
    }
}
