//! Keeps the OAuth tokens that the broker fetches or captures, sealed like the secrets that bought them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use longarm_broker::limits::{MAX_CAPTURED_TOKENS, TOKEN_TIMEOUT};
use longarm_broker::{AccessToken, CapturedToken, Renewals, TokenStore};
use longarm_store::{Scope, Sealed, SessionKey, Store, Writer};
use longarm_vault::{DataKey, Part, Template};
use longarm_wire::id::CredentialId;
use longarm_wire::vault::Credential;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

/// One node at a time renews a token.
pub(crate) fn renewals(store: Store) -> Renewals {
    Renewals::new(Handle::current(), move |credential| {
        let store = store.clone();
        Box::pin(async move {
            match store.take_claim(&format!("renewal/{credential}"), 2 * TOKEN_TIMEOUT).await {
                Ok(Some(claim)) => Ok(Box::new(claim) as _),
                Ok(None) => Err("Another node is still fetching it.".to_owned()),
                Err(error) => Err(NotKept::from(error).explain(&credential)),
            }
        })
    })
}

pub(crate) async fn announce_failed_refresh(store: &Store, scope: &Scope, id: &CredentialId) {
    // In a task, so that it is no part of a request's own effect.
    let (store, scope, id) = (store.clone(), scope.clone(), id.clone());
    let announcing = tokio::spawn(async move {
        let mut writer = store.write(&scope).await?;
        if let Some(credential) = writer.get::<Credential>(&id).await? {
            writer.announce_of(&credential, "refresh_failed").await?;
        }
        writer.commit().await
    });
    if let Ok(Err(error)) = announcing.await {
        tracing::warn!(%error, "a failed refresh has no webhook");
    }
}

/// One session's, for one reading of its grants.
pub(crate) struct Tokens {
    pub store: Store,
    pub data_key: Arc<DataKey>,
    pub renewals: Arc<Renewals>,
    pub session: SessionKey,
    pub placeholder_seed: Vec<u8>,
    /// Each credential's secret as it was read. Sealing it again gives other bytes, even if it is the same.
    pub as_read: HashMap<CredentialId, Sealed>,
}

/// An [`AccessToken`] inside its seal.
#[derive(Serialize, Deserialize)]
struct Fetched {
    token: String,
    previous: Option<String>,
    fetched_at: SystemTime,
    lifetime: Duration,
}

pub(crate) fn read_fetched(opened: &SecretString) -> Option<AccessToken> {
    let Fetched { token, previous, fetched_at, lifetime } = serde_json::from_str(opened.expose_secret()).ok()?;
    Some(AccessToken { secret: token.into(), previous: previous.map(SecretString::from), fetched_at, lifetime })
}

/// The same token always gets the same one, and the sandbox cannot test a guess since it lacks the seed.
pub(crate) fn captured_placeholder(seed: &[u8], credential: &CredentialId, token: &SecretString) -> String {
    Template::suiting(token.expose_secret()).placeholder(seed, &format!("{credential}/{}", token.expose_secret()))
}

pub(crate) enum NotKept {
    Changed,
    Failed(String),
}

impl<E: std::error::Error> From<E> for NotKept {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

impl NotKept {
    pub(crate) fn explain(self, credential: &str) -> String {
        match self {
            Self::Changed => "the credential changed while its token was being issued, so try again".to_owned(),
            Self::Failed(error) => {
                tracing::error!(credential, error, "cannot store a token");
                "the token could not be stored, and the server's log has the cause".to_owned()
            }
        }
    }
}

impl Tokens {
    /// A transaction in which the credential still has the secret that the token was bought with.
    async fn begin(&self, id: &str) -> Result<(Writer, &CredentialId), NotKept> {
        let (id, as_read) = self.as_read.iter().find(|(known, _)| known.as_ref() == id).ok_or(NotKept::Changed)?;
        let mut writer = self.store.write(&self.session.scope).await?;
        match writer.secrets(id, Some(&self.session.id)).await? {
            Some(now) if now.part(Part::Value.name()).eq([as_read]) => Ok((writer, id)),
            _ => Err(NotKept::Changed),
        }
    }

    async fn write_fetched(&self, id: &str, token: AccessToken, rotated: Option<SecretString>) -> Result<(), NotKept> {
        let (mut writer, id) = self.begin(id).await?;
        let AccessToken { secret, previous, fetched_at, lifetime } = token;
        let open = |secret: SecretString| secret.expose_secret().to_owned();
        let fetched = Fetched { token: open(secret), previous: previous.map(open), fetched_at, lifetime };
        let fetched = (Part::FetchedToken, SecretString::from(serde_json::to_string(&fetched)?));
        for (part, secret) in [fetched].into_iter().chain(rotated.map(|secret| (Part::Value, secret))) {
            writer.put_secret(id, part.name(), &self.data_key.seal(id, part, &secret)?).await?;
        }
        Ok(writer.commit().await?)
    }

    async fn write_captured(&self, id: &str, tokens: &[CapturedToken]) -> Result<Vec<String>, NotKept> {
        let ((mut writer, id), mut placeholders) = (self.begin(id).await?, Vec::new());
        for CapturedToken { secret, refreshes } in tokens {
            let part = if *refreshes { Part::CapturedRefreshToken } else { Part::CapturedAccessToken };
            let placeholder = captured_placeholder(&self.placeholder_seed, id, secret);
            let sealed = self.data_key.seal(id, part, secret)?;
            writer.put_captured(&self.session.id, id, part.name(), &placeholder, &sealed).await?;
            writer.trim_captured(&self.session.id, id, part.name(), MAX_CAPTURED_TOKENS).await?;
            placeholders.push(placeholder);
        }
        writer.commit().await?;
        Ok(placeholders)
    }
}

#[async_trait]
impl TokenStore for Tokens {
    fn renewals(&self) -> &Renewals {
        &self.renewals
    }

    async fn keep_fetched(&self, id: &str, token: AccessToken, rotated: Option<SecretString>) -> Result<(), String> {
        self.write_fetched(id, token, rotated).await.map_err(|cause| cause.explain(id))
    }

    async fn note_failure(&self, id: &str) {
        if let Some(id) = self.as_read.keys().find(|known| known.as_ref() == id) {
            announce_failed_refresh(&self.store, &self.session.scope, id).await;
        }
    }

    async fn keep_captured(&self, id: &str, tokens: &[CapturedToken]) -> Result<Vec<String>, String> {
        self.write_captured(id, tokens).await.map_err(|cause| cause.explain(id))
    }
}
