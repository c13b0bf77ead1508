//! Puts the control plane and its embedded worker together.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use longarm_api::{Admission, Api, Monitoring, Nodes, Pollers, Site};
use longarm_broker::{Broker, CaMaterial};
use longarm_cluster::Cluster;
use longarm_fleet::{Credentials, Fleet};
use longarm_harness::{Harness, Terms};
use longarm_link::Link;
use longarm_mcp::Mcp;
use longarm_models::Models;
use longarm_oidc::Oidc;
use longarm_store::{Pool, Store};
use longarm_vault::{Keyring, token};
use longarm_web::Web;
use longarm_webhooks::Webhooks;
use longarm_worker::Worker;
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::data_dir::DataDir;
use crate::process::Exit;
use crate::tls::Certificate;
use crate::{blobs, database, http, keys, worker};

pub const DATA_DIR_NAME: &str = "longarm";
pub const DATABASE_FILE: &str = "longarm.db";
const RELINK_PAUSE: Duration = Duration::from_secs(1);
const CA_KEY_START: &str = "-----BEGIN PRIVATE KEY-----";

pub struct Server {
    pub address: SocketAddr,
    public_url: Option<Url>,
    pub store: Store,
    harness: Arc<Harness>,
    pub fleet: Arc<Fleet>,
    cluster: Arc<Cluster>,
    /// `None` where all sandboxes run on remote workers.
    worker: Option<Arc<Worker>>,
    listener: TcpListener,
    certificate: Option<Arc<Certificate>>,
    port: http::Port,
    /// How long it serves on after `leaving`, for a load balancer to notice.
    shutdown_delay: Duration,
    leaving: CancellationToken,
    stopping: CancellationToken,
    _data_dir: DataDir,
    _presence: keys::Presence,
}

impl Server {
    /// Everything that can be wrong with the machine or the configuration is found before a request is taken.
    pub async fn prepare(mut config: Config) -> Result<Self> {
        let outbound = config.egress.outbound()?;
        config.telemetry.start("longarm", &outbound)?;
        let (metrics_readers, leaving) = (config.telemetry.metrics_readers()?, CancellationToken::new());
        let models = Models::new(config.providers.settings()?, outbound.tls.clone(), outbound.proxy.clone())?;
        let search = config.search_backend()?;
        let oidc = config.oidc.take().map(|oidc| oidc.settings()).transpose()?;
        let oidc = oidc.map(|settings| Oidc::new(settings, models.http_client().clone()));
        let public_url = config.public_url.take().map(|url| url.0);
        let certificate = config.tls.clone().map(Certificate::load).transpose()?;
        let tls = certificate.as_ref().map(Certificate::acceptor).transpose()?;
        let data_dir = DataDir::claim(config.data_dir(DATA_DIR_NAME)?)?;
        let listener = http::bind(&config.listen).await?;
        let store = database::open(&config, &data_dir).await?;
        let store = store.with_default_limits(config.quotas.limits());
        let store = store.with_blobs(blobs::configured(&config).await?).await?;
        let keys::Keys { keyring, files: mut hidden, presence } =
            keys::open(&config, data_dir.path(), &store, &outbound).await?;
        hidden.extend(config.tls.as_ref().map(|tls| tls.key.clone()));
        let models = Arc::new(models.with_workspace_keys(keyring.clone()));

        let ca = certificate_authority(&keyring).await?;
        let settings = longarm_fleet::Settings {
            installation: store.set_once("installation", token::new_key("")?.expose_secret()).await?,
            roots_pem: format!("{}{}", ca.certificate_pem, outbound.extra_roots_pem),
            package_hosts: config.egress.package_hosts.clone(),
            reclaim_idle_after: config.sandbox.reclaim_idle_after(),
            idle_stop_after: config.sandbox.idle_stop_after(),
        };
        let site = Site::new(public_url.clone(), certificate.is_some(), &settings.installation);
        let leaf_lifetime = config.egress.certificate_lifetime();
        let broker = Broker::new(longarm_broker::Settings { ca, leaf_lifetime, upstream_tls: outbound.tls.clone() })?;
        let cluster = Cluster::join(store.clone(), data_dir.identity()?).await?;
        cluster.open_entrance(listener.local_addr()?, config.node_address.take().map(|address| address.0))?;
        let fleet =
            Fleet::new(store.clone(), cluster.clone(), keyring.clone(), broker, outbound.dialler.clone(), settings)?;
        let mut worker = None;
        if config.sandbox.capacity()? > 0 {
            let embedded = worker::assemble("embedded".to_owned(), &config, &data_dir, hidden, &outbound).await?;
            tokio::spawn(link_in_memory(fleet.clone(), worker.insert(embedded).clone()));
        }

        let mcp = Mcp::new(fleet.clone(), config.mcp);
        let web = Web::new(fleet.clone(), models.clone(), search);
        let terms =
            Terms { prices: config.pricing, limits: config.r#loop, charges_for_searches: web.charges_for_searches() };
        let harness =
            Harness::start(store.clone(), cluster.clone(), fleet.clone(), models.clone(), mcp.clone(), web, terms)
                .await?;
        let stopping = CancellationToken::new();
        let webhooks = Webhooks::new(store.clone(), keyring.clone(), outbound.dialler.clone(), outbound.tls.clone());
        tokio::spawn(stopping.clone().run_until_cancelled_owned(webhooks.run()));
        let api = Api {
            store: store.clone(),
            keyring,
            fleet: fleet.clone(),
            harness: harness.clone(),
            mcp,
            models,
            default_networking: config.egress.default_networking(),
            pollers: Pollers::new(cluster.clone()),
            nodes: Nodes::new(cluster.clone()),
            admission: Admission::new(config.http.requests_in_flight()),
            monitoring: Monitoring::new(metrics_readers, leaving.clone()),
            site,
            oidc,
            origins: config.http.allowed_origins.clone(),
            stopping: stopping.clone(),
        };
        let router = longarm_api::router(api, longarm_console::services()).merge(longarm_console::files());
        Ok(Self {
            address: listener.local_addr()?,
            public_url,
            listener,
            certificate,
            port: http::Port::new(router, tls, config.http.slow_reader_wait(), stopping.clone()),
            shutdown_delay: config.http.shutdown_delay(),
            leaving,
            store,
            harness,
            fleet,
            cluster,
            worker,
            stopping,
            _data_dir: data_dir,
            _presence: presence,
        })
    }

    pub fn scheme(&self) -> &'static str {
        if self.certificate.is_some() { "https" } else { "http" }
    }

    pub fn is_open_to_a_network_in_the_clear(&self) -> bool {
        self.certificate.is_none() && !self.address.ip().to_canonical().is_loopback()
    }

    pub async fn add_admin_key(&self, key: &SecretString) -> Result<()> {
        Ok(self.store.add_admin_key(&token::hash(key.expose_secret())).await.map(drop)?)
    }

    /// A link that signs in to the console as `key`, once.
    pub async fn console_link(&self, key: &SecretString) -> Result<String> {
        let code =
            longarm_api::one_time_code(&self.store, key).await?.ok_or_else(|| anyhow!("the key is not valid"))?;
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let console =
            self.public_url.as_ref().map_or_else(|| format!("{}://{address}/", self.scheme()), Url::to_string);
        // A browser sends no server what follows the `#`, so no log on the way gets it.
        Ok(format!("{console}#code={}", code.expose_secret()))
    }

    pub async fn serve_until(self, exit: impl Future<Output = Exit>) {
        let serving = tokio::spawn(self.port.serve(self.listener));
        if let Some(certificate) = self.certificate {
            tokio::spawn(self.stopping.clone().run_until_cancelled_owned(certificate.follow_renewals()));
        }
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(self.store.clone().tend_blobs()));
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(self.harness.clone().enforce_retention()));
        let exit = exit.await;
        self.leaving.cancel();
        tokio::time::sleep(self.shutdown_delay).await;
        self.stopping.cancel();
        let _ = serving.await;
        self.harness.stop();
        self.fleet.close_remote_links();
        self.cluster.leave().await;
        if let (Exit::StopSandboxes, Some(worker)) = (exit, self.worker) {
            worker.stop_sandboxes().await;
        }
        self.fleet.end_egress().await;
        self.store.close().await;
    }
}

async fn certificate_authority(keyring: &Keyring) -> Result<CaMaterial> {
    let fresh = CaMaterial::generate()?;
    let fresh = SecretString::from(format!("{}{}", fresh.certificate_pem, fresh.key_pem.expose_secret()));
    let stored = keyring.installation_secret("broker_ca", &fresh).await?;
    let stored = stored.expose_secret();
    let (certificate, key) =
        stored.split_at(stored.find(CA_KEY_START).ok_or_else(|| anyhow!("the stored CA has no key"))?);
    Ok(CaMaterial { certificate_pem: certificate.to_owned(), key_pem: key.into() })
}

async fn link_in_memory(fleet: Arc<Fleet>, worker: Arc<Worker>) {
    loop {
        match Link::in_memory().await {
            Ok([(to_worker, from_worker), (to_control, from_control)]) => {
                let ended = tokio::join!(
                    fleet.serve(Credentials { pool: Pool::Cloud, key: None }, to_worker, from_worker),
                    worker.serve(to_control, from_control)
                );
                tracing::error!(?ended, "the embedded worker's link has closed");
            }
            Err(error) => tracing::error!(%error, "cannot link the embedded worker"),
        }
        tokio::time::sleep(RELINK_PAUSE).await;
    }
}
