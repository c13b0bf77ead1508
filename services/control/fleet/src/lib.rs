//! The control plane's side of every link: which worker has which session, tool calls going out, and sandboxes'
//! connections coming in.
//!
//! A worker is not trusted. It can name only sessions that are placed on it, and policy comes from the store.

mod access;
mod archives;
mod asking;
mod bearers;
mod calls;
mod candidates;
mod connected;
mod copies;
mod egress;
mod explain;
mod grants;
mod isolation;
mod leaving;
mod memory;
mod observed;
mod output;
mod peers;
mod placement;
mod probe;
mod programs;
mod recorder;
mod repositories;
mod request;
mod resting;
mod roster;
mod rules;
mod sandbox;
mod serve;
mod spec;
pub mod spending;
mod threads;
mod tokens;
mod tunnels;
mod upstream;
mod urls;
mod waits;
mod waking;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use longarm_broker::{Authorisation, Body as ResponseBody, Renewal, RequestError, TokenEndpoint, TokenRefusal};
use longarm_broker::{Broker, Renewals};
use longarm_cluster::{Cluster, Notice};
use longarm_dial::Dialler;
pub use longarm_link::direct::{Entry, EntryKind, Exit, Listing, WindowSize};
use longarm_policy::Endpoint;
use longarm_store::{SessionKey, Store};
use longarm_vault::Keyring;
use longarm_wire::Timestamp;
use longarm_wire::id::WorkerId;
use tokio::sync::{Mutex, mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use crate::access::{Access, Variable, host_set};
pub use crate::archives::{TransferError, keep_archive};
pub use crate::asking::{Asker, Consent, Question};
pub use crate::calls::{CallOutcome, Receipt};
pub use crate::candidates::floor_of;
use crate::connected::Connected;
pub use crate::copies::ForkedFiles;
pub use crate::explain::Hypothesis;
pub use crate::isolation::isolation_view;
pub use crate::observed::Traced;
use crate::placement::Waiting;
pub use crate::programs::{Ending, Program, RunningProgram};
use crate::recorder::Recorder;
pub use crate::repositories::{BadRemoteUrl, Checkpoints, Printed, RemoteUrl, RepositoryError};
pub use crate::request::{Purpose, Search};
pub use crate::rules::{BadRule, refine, request_rules};
use crate::sandbox::Activities;
pub use crate::sandbox::{
    Activity, Exec, FileContent, Finished, Input, Output, PortWriter, Process, Sandbox, SandboxError,
};
pub use crate::serve::Credentials;
use crate::threads::BrokerThreads;
pub use crate::urls::server_key;
use crate::waits::AllWaits;
pub use crate::waits::Waits;

/// A worker's other sandboxes wait for room in this queue.
const MAX_RETURNED: usize = 64;

pub struct Settings {
    /// Random, and the same on every start.
    pub installation: String,
    /// What sandboxes must trust besides the public roots: the broker's CA, and the operator's own.
    pub roots_pem: String,
    /// What `allow_package_managers` opens, besides the hosts that an image's own package managers use.
    pub package_hosts: Vec<Endpoint>,
    /// When a session waits for room, a sandbox whose session has been idle this long is stopped to make it.
    pub reclaim_idle_after: Duration,
    /// For an environment that sets no time of its own. Zero is never.
    pub idle_stop_after: Duration,
}

pub struct Fleet {
    /// For work that outlasts its caller.
    itself: std::sync::Weak<Self>,
    store: Store,
    cluster: Arc<Cluster>,
    keyring: Arc<Keyring>,
    broker: Broker,
    broker_threads: BrokerThreads,
    /// Sandboxes' connections through the broker. Each counts until its last record has been made.
    brokered: TaskTracker,
    end_brokered: CancellationToken,
    dialler: Arc<Dialler>,
    settings: Settings,
    recorder: Recorder,
    renewals: Arc<Renewals>,
    /// It is also marked as changed whenever a worker may have gained room.
    workers: watch::Sender<HashMap<WorkerId, Arc<Connected>>>,
    waiting: Waiting,
    turns: sandbox::Turns,
    waits: AllWaits,
    sandbox_turns: waking::Turns,
    activities: Activities,
    asker: watch::Sender<Option<std::sync::Weak<dyn Asker>>>,
    started_at: Timestamp,
    returned: (mpsc::Sender<SessionKey>, Mutex<mpsc::Receiver<SessionKey>>),
}

impl Fleet {
    pub fn new(
        store: Store,
        cluster: Arc<Cluster>,
        keyring: Arc<Keyring>,
        broker: Broker,
        dialler: Arc<Dialler>,
        settings: Settings,
    ) -> std::io::Result<Arc<Self>> {
        let broker_threads = BrokerThreads::start()?;
        let (returning, returned) = mpsc::channel(MAX_RETURNED);
        let fleet = Arc::new_cyclic(|itself| Self {
            itself: itself.clone(),
            returned: (returning, Mutex::new(returned)),
            recorder: Recorder::start(store.clone()),
            renewals: Arc::new(tokens::renewals(store.clone())),
            store,
            cluster,
            keyring,
            broker,
            broker_threads,
            brokered: TaskTracker::new(),
            end_brokered: CancellationToken::new(),
            dialler,
            settings,
            workers: watch::Sender::default(),
            waiting: Waiting::default(),
            turns: sandbox::Turns::default(),
            waits: AllWaits::default(),
            sandbox_turns: waking::Turns::default(),
            activities: Activities::default(),
            asker: watch::Sender::default(),
            started_at: Timestamp::now(),
        });
        fleet.meet_peers();
        fleet.publish_metrics();
        Ok(fleet)
    }

    /// Returns once every egress decision made so far is in the store.
    pub async fn flush_egress(&self) {
        tokio::join!(self.recorder.flush(), self.cluster.ask_all(Notice::FlushEgress));
    }

    /// The next session whose sandbox was running when its worker linked to this node.
    pub async fn next_returned(&self) -> Option<SessionKey> {
        self.returned.1.lock().await.recv().await
    }

    fn connected(&self, id: &WorkerId) -> Option<Arc<Connected>> {
        self.workers.borrow().get(id).cloned()
    }

    fn wake_waiters(&self) {
        self.workers.send_modify(|_| {});
    }
}
