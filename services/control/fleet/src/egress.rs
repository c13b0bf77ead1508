//! Decides where a sandbox's connection goes, and gives the broker what it needs to serve one.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use longarm_broker::{Completion, Connection, Grants, Io, Record, Session};
use longarm_dial::DialError;
use longarm_link::worker::{Connect, Dialled, Protocol, Route};
use longarm_link::{Stream, frame};
use longarm_policy::{Permit, Target};
use longarm_store::SessionKey;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::access::Approvals;
use crate::connected::Connected;
use crate::tunnels::Changes;
use crate::{Access, Consent, Fleet, Purpose, Question};

/// For what a worker has found out about a connection. Longer than the dialler's own limits together.
const REPORT_WAIT: Duration = Duration::from_secs(120);
/// For tokens that are being fetched or stored when the server stops. Shorter than a supervisor's patience.
const ENDING_WAIT: Duration = Duration::from_secs(10);
/// For connections that were cut to go on record, however long the tokens took.
const CUT_WAIT: Duration = Duration::from_secs(1);

/// One connection of a session's, as its policy sees it.
#[derive(Clone)]
pub(crate) struct Passage {
    pub(crate) key: SessionKey,
    pub(crate) target: Target,
    pub(crate) approvals: Approvals,
}

/// One connection's view of its session. The open secrets live only as long as the connection.
pub(crate) struct SessionEgress {
    fleet: Arc<Fleet>,
    worker: Option<Arc<Connected>>,
    passage: Passage,
    /// `None` for a sandbox's own connection.
    purpose: Option<Purpose>,
    /// With the store's access generation when they were read. Streams that ask together wait for one reading.
    grants: Mutex<Option<(u64, Arc<Grants>)>>,
    _brokered: Option<TaskTrackerToken>,
}

impl SessionEgress {
    pub(crate) fn new(
        fleet: &Arc<Fleet>,
        worker: Option<Arc<Connected>>,
        passage: Passage,
        purpose: Option<Purpose>,
    ) -> Arc<Self> {
        let _brokered = purpose.is_none().then(|| fleet.brokered.token());
        Arc::new(Self { fleet: fleet.clone(), worker, passage, purpose, grants: Mutex::default(), _brokered })
    }
}

impl Fleet {
    pub(crate) async fn route(
        self: Arc<Self>,
        worker: Arc<Connected>,
        key: SessionKey,
        connect: Connect,
        mut stream: Stream,
    ) -> io::Result<()> {
        let Connect { target, protocol, fault, from_setup, cannot_wait, .. } = connect;
        let approvals = if from_setup { Approvals::None } else { Approvals::OfSession };
        let mut connection = Connection { target, protocol, fault: fault.map(DialError::Refused), program: None };
        let mut passage = Passage { key, target: connection.target.clone(), approvals };
        let changes = self.store.access_changes();
        let access = self.inquire(&worker, &mut passage, &mut connection, cannot_wait, &mut stream).await?;
        match access.and_then(|access| tunnel_permit(&access, &connection)) {
            // The server's `egress.resolve` names an address on the server's network, which a remote worker is not on.
            Some(permit) if worker.key.is_some() && self.dialler.redirects(permit.target()) => {
                frame::write(&mut stream, &Route::Broker).await?;
                match self.dial_upstream(Some(&worker), &permit).await {
                    Ok(upstream) => {
                        self.carry_tunnel(&passage, &permit, changes, stream.take_over().await?, upstream).await;
                        return Ok(());
                    }
                    Err(error) => connection.fault = Some(error),
                }
            }
            Some(permit) => {
                frame::write(&mut stream, &Route::Tunnel(permit.clone())).await?;
                connection.fault = match timeout(REPORT_WAIT, worker.read(&mut stream)).await?? {
                    Dialled::Connected => return self.adopt_tunnel(&worker, &passage, &permit, changes, stream).await,
                    Dialled::Refused(why) => Some(DialError::Refused(why)),
                    Dialled::Failed(why) => Some(DialError::Failed(why)),
                };
            }
            None => frame::write(&mut stream, &Route::Broker).await?,
        }
        let session = SessionEgress::new(&self, Some(worker), passage, None);
        let fleet = self.clone();
        let serving = async move {
            fleet.broker.serve(Box::new(stream.take_over().await?), connection, session).await;
            Ok(())
        };
        self.end_brokered.run_until_cancelled(self.broker_threads.serve(serving)).await.unwrap_or(Ok(()))
    }

    /// Cuts sandboxes' brokered connections. Returns once they are on record, and tokens on their way are stored.
    pub async fn end_egress(&self) {
        // First, so that sandboxes are still served while a token endpoint takes its time.
        let deadline = Instant::now() + ENDING_WAIT;
        timeout_at(deadline, self.renewals.settle()).await.ok();
        self.end_brokered.cancel();
        self.brokered.close();
        let ended = async { tokio::join!(self.brokered.wait(), self.renewals.settle()) };
        if timeout_at(deadline.max(Instant::now() + CUT_WAIT), ended).await.is_err() {
            tracing::warn!("a token endpoint has not answered, and a refresh token that it rotates now is lost");
        }
        self.flush_egress().await;
    }

    /// Has the program identified and someone asked, where the policy calls for it. Returns the access that then holds,
    /// or `None` if the broker has to say what is wrong.
    async fn inquire(
        &self,
        worker: &Connected,
        passage: &mut Passage,
        connection: &mut Connection,
        cannot_wait: bool,
        stream: &mut Stream,
    ) -> io::Result<Option<Access>> {
        let Some(access) = self.access_of(passage).await.ok().flatten().filter(|_| connection.fault.is_none()) else {
            return Ok(None);
        };
        let patience = access.asks_about(&passage.target).filter(|_| !cannot_wait);
        if patience.is_some() || access.names_programs_at(&passage.target.host) {
            frame::write(stream, &Route::Identify).await?;
            connection.program = timeout(REPORT_WAIT, worker.read(stream)).await??;
        }
        let (Some(patience), Err(refusal)) = (patience, access.network.judge(&passage.target)) else {
            return Ok(Some(access));
        };
        frame::write(stream, &Route::Held { seconds: patience.as_secs().try_into().unwrap_or(u32::MAX) }).await?;
        let question = Question { target: passage.target.clone(), program: connection.program.clone(), patience };
        match self.ask(&passage.key, question).await {
            Consent::Once => passage.approvals = Approvals::AndItsOwn,
            Consent::ForSession => {}
            Consent::Withheld(why) => connection.fault = Some(DialError::Refused(format!("{refusal} {why}"))),
        }
        Ok(self.access_of(passage).await.ok().flatten())
    }

    /// `None` once the session is deleted or archived.
    pub(crate) async fn access_of(&self, passage: &Passage) -> longarm_store::Result<Option<Access>> {
        let access = self.current_access(&passage.key).await?;
        Ok(access.map(|access| access.for_connection(&passage.target, passage.approvals)))
    }
}

/// Whatever is not plainly allowed, has request rules or could use a secret is left to the broker.
fn tunnel_permit(access: &Access, connection: &Connection) -> Option<Permit> {
    let inspected = access.needs_broker(&connection.target, connection.protocol == Protocol::Tls);
    access.network.judge(&connection.target).ok().filter(|_| connection.fault.is_none() && !inspected)
}

#[async_trait]
impl Session for SessionEgress {
    async fn grants(&self) -> Result<Arc<Grants>, String> {
        let generation = self.fleet.store.access_generation();
        let mut known = self.grants.lock().await;
        if let Some((_, grants)) = known.as_ref().filter(|(read_at, _)| *read_at >= generation) {
            return Ok(grants.clone());
        }
        let (fleet, passage, purpose) = (self.fleet.clone(), self.passage.clone(), self.purpose.clone());
        let reading = async move { fleet.grants(&passage, purpose.as_ref()).await.map_err(io::Error::other) };
        let grants = self.fleet.broker_threads.at_home(reading).await.flatten();
        let grants = Arc::new(grants.map_err(|error| {
            tracing::error!(session = %self.passage.key.id, %error, "cannot read a session's credentials");
            "Longarm cannot read this session's network rules or credentials. The server's log has the cause."
                .to_owned()
        })?);
        // An outage ends without a change in the store.
        *known = grants.why_withheld().is_none().then(|| (generation, grants.clone()));
        Ok(grants)
    }

    fn changes(&self) -> Changes {
        self.fleet.store.access_changes()
    }

    async fn dial(&self, permit: &Permit) -> Result<Box<dyn Io>, DialError> {
        self.fleet.dial_upstream(self.worker.as_deref(), permit).await
    }

    fn record(&self, record: Record) {
        self.fleet.recorder.request(&self.passage.key, self.purpose.as_ref(), record);
    }

    fn record_open(&self, record: Record) -> Completion {
        let (fleet, key) = (self.fleet.clone(), self.passage.key.clone());
        let row = fleet.recorder.websocket_opened(&key, record);
        Box::new(move |record| fleet.recorder.websocket_ended(&key, row, record))
    }
}
