//! A broker, a session, and a TLS host on loopback that stands for every allowed name.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use longarm_broker::{Broker, CaMaterial, Completion, Connection, Credential, Grants, Io, Record, Session, Settings};
use longarm_dial::{DialError, Dialler, tls_client_config};
use longarm_link::worker::Protocol;
use longarm_policy::{HostSet, NetworkPolicy, Permit};
use parking_lot::Mutex;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, server};

use crate::peer::{Message, Peer, soon};

pub const SECRET: &str = "sk-real/secret+1";
pub const PLACEHOLDER: &str = "PLACEHOLDER_0123456789abcdef";
/// The host's certificate names all but the last.
const ALLOWED: [&str; 4] = ["api.test", "other.test", "127.0.0.1", "impostor.test"];

pub fn credential(secret: &str) -> Credential {
    let hosts = HostSet::Only(vec!["api.test".parse().unwrap()]);
    Credential { in_body: true, ..Credential::new("cred".to_owned(), PLACEHOLDER.to_owned(), secret.into(), hosts) }
}

/// `fields` ends each line with CRLF.
pub fn get(fields: &str) -> String {
    format!("GET / HTTP/1.1\r\nHost: api.test\r\n{fields}\r\n")
}

pub fn post(fields: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    sized(&format!("POST / HTTP/1.1\r\nHost: api.test\r\n{fields}"), body.as_ref())
}

pub fn ok(fields: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    sized(&format!("HTTP/1.1 200 OK\r\n{fields}"), body.as_ref())
}

fn sized(head: &str, body: &[u8]) -> Vec<u8> {
    [format!("{head}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

pub struct Rig {
    pub ca: CaMaterial,
    pub session: Arc<TestSession>,
    broker: Arc<Broker>,
    listener: TcpListener,
    host_tls: ServerConfig,
}

pub struct TestSession {
    pub grants: Mutex<Result<Arc<Grants>, String>>,
    pub dials: Mutex<usize>,
    records: watch::Sender<Vec<Record>>,
    changes: watch::Sender<u64>,
    dialler: Dialler,
}

#[async_trait]
impl Session for TestSession {
    async fn grants(&self) -> Result<Arc<Grants>, String> {
        self.grants.lock().clone()
    }

    fn changes(&self) -> watch::Receiver<u64> {
        self.changes.subscribe()
    }

    async fn dial(&self, permit: &Permit) -> Result<Box<dyn Io>, DialError> {
        *self.dials.lock() += 1;
        // Only these have an override, and nothing else may be dialled.
        assert!(ALLOWED.contains(&permit.target().host.as_str()));
        Ok(Box::new(self.dialler.dial(permit).await?))
    }

    fn record(&self, record: Record) {
        assert!(!format!("{record:?}").contains(SECRET));
        self.records.send_modify(|records| records.push(record));
    }

    fn record_open(&self, record: Record) -> Completion {
        let (records, index) = (self.records.clone(), self.records.borrow().len());
        self.record(record);
        Box::new(move |record| records.send_modify(|records| records[index] = record))
    }
}

impl Rig {
    pub async fn new() -> Self {
        Self::with(credential(SECRET)).await
    }

    pub async fn with(credential: Credential) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let targets = ALLOWED.iter().flat_map(|host| [80, 443].map(|port| format!("{host}:{port}")));
        let resolve = targets.map(|target| (target.parse().unwrap(), address)).collect();
        let session = Arc::new(TestSession {
            grants: Mutex::new(Err("not set".to_owned())),
            dials: Mutex::new(0),
            records: watch::Sender::default(),
            changes: watch::Sender::default(),
            dialler: Dialler::new(longarm_dial::Settings { resolve, ..Default::default() }),
        });

        let names: Vec<String> = ALLOWED[..3].iter().map(ToString::to_string).collect();
        let host = rcgen::generate_simple_self_signed(names).unwrap();
        let key = PrivatePkcs8KeyDer::from(host.signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![host.cert.der().clone()], key.into()).unwrap();

        let ca = CaMaterial::generate().unwrap();
        let upstream_tls = tls_client_config(&host.cert.pem()).unwrap();
        let settings = Settings { ca: ca.clone(), leaf_lifetime: Duration::from_secs(3600), upstream_tls };
        let broker = Arc::new(Broker::new(settings).unwrap());
        let rig = Self { ca, session, broker, listener, host_tls: config };
        rig.grant(vec![credential]);
        rig
    }

    pub fn grant(&self, credentials: Vec<Credential>) {
        let hosts = HostSet::Only(ALLOWED.iter().map(|host| host.parse().unwrap()).collect());
        self.change(Ok(Grants::new(NetworkPolicy::new(hosts), credentials)));
    }

    pub fn change(&self, grants: Result<Grants, String>) {
        *self.session.grants.lock() = grants.map(Arc::new);
        self.session.changes.send_modify(|count| *count += 1);
    }

    /// A socket whose other end the broker serves.
    pub async fn socket(&self, target: &str, protocol: Protocol, fault: Option<DialError>) -> TcpStream {
        let gate = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = TcpStream::connect(gate.local_addr().unwrap()).await.unwrap();
        let (served, _) = gate.accept().await.unwrap();
        client.set_nodelay(true).and(served.set_nodelay(true)).unwrap();
        let connection = Connection { target: target.parse().unwrap(), protocol, fault, program: None };
        let (broker, session) = (self.broker.clone(), self.session.clone());
        tokio::spawn(async move { broker.serve(Box::new(served), connection, session).await });
        client
    }

    pub async fn tls(&self, target: &str, server_name: &str, fault: Option<DialError>) -> TlsStream<TcpStream> {
        self.tls_offering("http/1.1", target, server_name, fault).await
    }

    pub async fn tls_offering(
        &self,
        protocol: &str,
        target: &str,
        server_name: &str,
        fault: Option<DialError>,
    ) -> TlsStream<TcpStream> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.ca.certificate_pem.as_bytes()).unwrap()).unwrap();
        let builder = ClientConfig::builder_with_provider(default_provider().into());
        let mut config =
            builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        let socket = self.socket(target, Protocol::Tls, fault).await;
        let name = server_name.to_owned().try_into().unwrap();
        soon(TlsConnector::from(Arc::new(config)).connect(name, socket)).await.unwrap()
    }

    pub async fn client_of(&self, host: &str) -> Peer {
        Peer::new(self.tls(&format!("{host}:443"), host, None).await)
    }

    pub async fn client(&self) -> Peer {
        self.client_of("api.test").await
    }

    /// The host's end of the next connection that the broker makes.
    pub async fn accept(&self) -> TcpStream {
        let (socket, _) = soon(self.listener.accept()).await.unwrap();
        socket.set_nodelay(true).unwrap();
        socket
    }

    pub async fn try_host(&self) -> std::io::Result<Peer> {
        self.host_offering(&[]).await.map(Peer::new)
    }

    pub async fn host_offering(&self, protocols: &[&str]) -> std::io::Result<server::TlsStream<TcpStream>> {
        let mut config = self.host_tls.clone();
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
        soon(TlsAcceptor::from(Arc::new(config)).accept(self.accept().await)).await
    }

    pub async fn host(&self) -> Peer {
        self.try_host().await.unwrap()
    }

    /// Sends a request to `api.test`, and returns the client, the host, and the head that the host got.
    pub async fn begin(&self, request: impl AsRef<[u8]>) -> (Peer, Peer, Message) {
        let mut client = self.client().await;
        client.send(request).await;
        let mut host = self.host().await;
        let head = host.head().await;
        (client, host, head)
    }

    /// Returns what the host got and what the client got.
    pub async fn exchange(&self, request: impl AsRef<[u8]>, response: impl AsRef<[u8]>) -> (Message, Message) {
        self.exchange_on(&mut self.client().await, request, response).await
    }

    pub async fn exchange_on(
        &self,
        client: &mut Peer,
        request: impl AsRef<[u8]>,
        response: impl AsRef<[u8]>,
    ) -> (Message, Message) {
        let asking = async {
            client.send(request).await;
            client.message().await
        };
        let answering = async {
            let mut host = self.host().await;
            let seen = host.message().await;
            host.send(response).await;
            (seen, host)
        };
        let (shown, (seen, _host)) = tokio::join!(asking, answering);
        (seen, shown)
    }

    /// Does not wait: a client that has its response can count on the record.
    pub fn record(&self) -> Record {
        self.session.records.borrow().last().expect("nothing is on record").clone()
    }

    pub async fn first_record(&self) -> Record {
        soon(self.session.records.subscribe().wait_for(|records| !records.is_empty())).await.unwrap()[0].clone()
    }

    pub async fn record_where(&self, wanted: impl Fn(&Record) -> bool) -> Record {
        let mut records = self.session.records.subscribe();
        let records = soon(records.wait_for(|records| records.iter().any(&wanted))).await.unwrap();
        records.iter().find(|record| wanted(record)).unwrap().clone()
    }

    pub fn dials(&self) -> usize {
        *self.session.dials.lock()
    }
}
