//! A worker that breaks the protocol or names someone else's session loses its link, and no other worker does.

#![cfg(test)]

use std::sync::Arc;
use std::time::Duration;

use longarm_broker::{Broker, CaMaterial};
use longarm_dial::Dialler;
use longarm_fleet::{Credentials, Fleet, Settings};
use longarm_link::frame::{self, MAX_CONTROL_BYTES};
use longarm_link::worker::{Answer, Registration, ToControl, Welcome};
use longarm_link::{Incoming, Link};
use longarm_store::{Placement, Pool, Scope, Store};
use longarm_vault::{Connector, Error, KeyLocation, KeyProvider, Keyring, Providers};
use longarm_wire::Timestamp;
use longarm_wire::id::{AgentId, EnvironmentId, Id, SessionId};
use longarm_wire::session::Status;
use serde_json::json;
use tempfile::TempDir;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(30);

struct NoKeys;

#[async_trait::async_trait]
impl Connector for NoKeys {
    async fn connect(&self, _: &KeyLocation) -> Result<Arc<dyn KeyProvider>, Error> {
        panic!("these sessions have no secret")
    }
}

struct Control {
    _directory: TempDir,
    store: Store,
    scope: Scope,
    fleet: Arc<Fleet>,
}

struct Worker {
    id: String,
    link: Link,
    _incoming: Incoming,
}

impl Control {
    async fn start() -> Self {
        let directory = TempDir::new().unwrap();
        let store = Store::open(&directory.path().join("db")).await.unwrap();
        let keyring = Keyring::new(Providers::new(store.clone(), Box::new(NoKeys)), PATIENCE, "server");
        let (ca, upstream_tls) = (CaMaterial::generate().unwrap(), longarm_dial::tls_client_config("").unwrap());
        let broker = Broker::new(longarm_broker::Settings { ca, leaf_lifetime: PATIENCE, upstream_tls }).unwrap();
        let settings = Settings {
            installation: "test".into(),
            roots_pem: String::new(),
            package_hosts: Vec::new(),
            reclaim_idle_after: PATIENCE,
            idle_stop_after: PATIENCE,
        };
        let cluster = longarm_cluster::Cluster::join(store.clone(), String::new()).await.unwrap();
        let fleet =
            Fleet::new(store.clone(), cluster, keyring, broker, Dialler::new(Default::default()).into(), settings)
                .unwrap();
        Self { scope: store.add_admin_key(b"hash").await.unwrap(), _directory: directory, store, fleet }
    }

    async fn worker(&self, instance: &str) -> Worker {
        let ([(ours, from_worker), (link, incoming)], fleet) = (Link::in_memory().await.unwrap(), self.fleet.clone());
        tokio::spawn(async move { fleet.serve(Credentials { pool: Pool::Cloud, key: None }, ours, from_worker).await });
        let registration = Registration { instance: instance.into(), capacity: 1, ..Registration::default() };
        let mut stream = link.open().await.unwrap();
        frame::write(&mut stream, &ToControl::Register(registration.into())).await.unwrap();
        let welcome: Answer<Welcome> = frame::read(&mut stream, MAX_CONTROL_BYTES).await.unwrap();
        Worker { id: welcome.unwrap().worker_id, link, _incoming: incoming }
    }

    async fn session_on(&self, worker: &Worker) -> SessionId {
        let (id, now) = (SessionId::random(), Timestamp::now());
        let agent = json!({"id": AgentId::random(), "type": "agent", "version": 1, "name": "a", "tools": [], "skills": [],
                           "model": {"id": "m", "effort": {"type": "high"}, "speed": "standard"}, "mcp_servers": [],
                           "execution_identity": {"type": "service_account"}});
        let settings = json!({"id": id, "agent": agent, "environment_id": EnvironmentId::random(), "vault_ids": [],
                              "metadata": {}, "created_at": now, "updated_at": now});
        let mut writer = self.store.write(&self.scope).await.unwrap();
        let mut record = writer.add_session(serde_json::from_value(settings).unwrap(), false, None).await.unwrap();
        writer.advance_session(&mut record, Status::Idle, Vec::new(), now).await.unwrap();
        writer.place_session(&id, &Placement::Worker(worker.id.clone().try_into().unwrap())).await.unwrap();
        writer.commit().await.map(|()| id).unwrap()
    }
}

impl Worker {
    /// Whether it got an answer.
    async fn says(&self, message: serde_json::Value) -> bool {
        let mut stream = self.link.open().await.unwrap();
        frame::write(&mut stream, &message).await.unwrap();
        frame::read::<serde_json::Value>(&mut stream, MAX_CONTROL_BYTES).await.is_ok()
    }
}

fn connect(session: &SessionId) -> serde_json::Value {
    json!({"connect": {"sandbox": session, "target": "api.test:443", "protocol": "tls"}})
}

#[tokio::test]
async fn a_worker_that_oversteps_loses_its_link_and_disturbs_no_other() {
    let control = Control::start().await;
    let honest = control.worker("honest").await;
    let theirs = control.session_on(&honest).await;
    let widen = json!({"package_hosts": {"sandbox": theirs, "targets": ["api.test:443"]}});
    let register_again = json!(ToControl::Register(Box::default()));
    for message in
        [connect(&theirs), widen, json!({"nonsense": 1}), json!({"connect": {"sandbox": "../x"}}), register_again]
    {
        let rogue = control.worker("rogue").await;
        assert!(!rogue.says(message.clone()).await, "{message}");
        timeout(PATIENCE, rogue.link.closed()).await.unwrap();
        assert!(honest.says(connect(&theirs)).await);
    }
    assert!(control.store.read(&control.scope).session(&theirs).await.unwrap().unwrap().package_hosts.is_empty());
}

#[tokio::test]
async fn naming_a_session_that_has_just_been_deleted_is_no_offence() {
    let control = Control::start().await;
    let worker = control.worker("honest").await;
    assert!(!worker.says(connect(&SessionId::random())).await);
    assert!(worker.says(connect(&control.session_on(&worker).await)).await);
}
