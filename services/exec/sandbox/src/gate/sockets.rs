//! What the worker's gate takes from a sandbox, whether from sockets inside it or by way of a relay.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::task::Poll;

use longarm_link::Lendable;
use tokio::net::{TcpListener, UdpSocket, UnixDatagram};
use tokio::sync::mpsc;

pub(crate) const MAX_QUERY_BYTES: usize = 1232;
/// A relayed query starts with its asker's address and port, and so does its answer.
pub(crate) const ASKER_BYTES: usize = 6;

pub struct GateSockets {
    pub dns: Queries,
    pub tcp: Connections,
}

/// The sandbox's DNS queries.
pub struct Queries(QuerySource);

enum QuerySource {
    Socket(UdpSocket),
    Relay(UnixDatagram),
}

/// The TCP connections that the sandbox's programs open to the outside.
pub struct Connections(ConnectionSource);

enum ConnectionSource {
    Listeners(Vec<TcpListener>),
    Relay(mpsc::Receiver<Connection>),
}

pub struct Connection {
    /// The address that the program dialled.
    pub dialled: SocketAddr,
    /// Its own end. A relay does not say.
    pub from: Option<SocketAddr>,
    pub stream: Box<dyn Lendable>,
}

impl GateSockets {
    /// From sockets that were made in the sandbox's network namespace.
    pub(crate) fn direct(dns: UdpSocket, tcp: Vec<TcpListener>) -> Self {
        Self { dns: Queries(QuerySource::Socket(dns)), tcp: Connections(ConnectionSource::Listeners(tcp)) }
    }

    pub(crate) fn relayed(dns: UnixDatagram, tcp: mpsc::Receiver<Connection>) -> Self {
        Self { dns: Queries(QuerySource::Relay(dns)), tcp: Connections(ConnectionSource::Relay(tcp)) }
    }
}

impl Queries {
    /// Replies to each query with what `answer` makes of it, until the source fails.
    pub async fn serve(self, answer: impl Fn(&[u8]) -> Option<Vec<u8>>) -> io::Result<()> {
        let mut buffer = [0; ASKER_BYTES + MAX_QUERY_BYTES];
        // A failed send is let go: the asker may have gone, and asks again if not.
        loop {
            match &self.0 {
                QuerySource::Socket(socket) => {
                    let (length, asker) = socket.recv_from(&mut buffer).await?;
                    if let Some(answer) = answer(&buffer[..length]) {
                        let _ = socket.send_to(&answer, asker).await;
                    }
                }
                QuerySource::Relay(socket) => {
                    let length = socket.recv(&mut buffer).await?;
                    if let Some((asker, query)) = buffer[..length].split_at_checked(ASKER_BYTES)
                        && let Some(answer) = answer(query)
                    {
                        let _ = socket.send(&[asker, &answer].concat()).await;
                    }
                }
            }
        }
    }
}

impl Connections {
    /// An error may pass, as when descriptors run out. Once the sandbox has ended, this never returns.
    pub async fn accept(&mut self) -> io::Result<Connection> {
        match &mut self.0 {
            ConnectionSource::Listeners(listeners) => {
                // Each takes its turn at being asked first, so that a busy port starves no other.
                let first = usize::from(!listeners.is_empty());
                listeners.rotate_left(first);
                let (stream, from) = poll_fn(|context| {
                    let mut polls = listeners.iter().map(|listener| listener.poll_accept(context));
                    polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
                })
                .await?;
                stream.set_nodelay(true)?;
                Ok(Connection { dialled: stream.local_addr()?, from: Some(from), stream: Box::new(stream) })
            }
            ConnectionSource::Relay(connections) => match connections.recv().await {
                Some(connection) => Ok(connection),
                None => std::future::pending().await,
            },
        }
    }
}
