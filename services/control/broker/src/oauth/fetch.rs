//! The broker as an OAuth client: it fetches an access token when one is needed, once for all who wait.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Method, Request, StatusCode};
use hyper::body::Body as _;
use longarm_policy::Permit;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::{Instant, timeout};

use super::renewals::{Renewals, Terms};
use super::reply::{self, Reply};
use super::{TokenEndpoint, TokenRefusal};
use crate::body::{self, Body};
use crate::failure::{Failure, explain};
use crate::limits::{
    DEFAULT_TOKEN_LIFETIME, MAX_RENEWAL_MARGIN, MAX_TOKEN_LIFETIME, MIN_REJECTED_TOKEN_AGE, TOKEN_TIMEOUT,
};
use crate::record::{Entry, Notes};
use crate::upstream::{Tls, Upstream};
use crate::{Credential, Grants, Role, Session, judge};

/// The rest of an error response may quote a secret.
const STANDARD_ERRORS: [&str; 7] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
    "invalid_target",
];

/// How to get a credential's access token, and what has been got.
#[derive(Debug)]
pub struct Fetch {
    pub endpoint: TokenEndpoint,
    pub client_id: String,
    /// A public client has none.
    pub client_secret: Option<ClientSecret>,
    /// Without one, the grant is `client_credentials`.
    pub refresh_token: Option<SecretString>,
    /// Such as `scope`.
    pub parameters: Vec<(&'static str, String)>,
    pub token: Option<AccessToken>,
}

#[derive(Debug)]
pub enum ClientSecret {
    Basic(SecretString),
    Post(SecretString),
}

#[derive(Clone, Debug)]
pub struct AccessToken {
    pub secret: SecretString,
    /// The one before, which may still be good and so is still scrubbed.
    pub previous: Option<SecretString>,
    pub fetched_at: SystemTime,
    pub lifetime: Duration,
}

impl Fetch {
    /// Whether there is a token whose age passes the test, which is also given its lifetime.
    fn has_token(&self, test: impl Fn(Duration, Duration) -> bool) -> bool {
        self.token.as_ref().is_some_and(|token| test(token.fetched_at.elapsed().unwrap_or_default(), token.lifetime))
    }

    pub(crate) fn is_due(&self) -> bool {
        !self.has_token(|age, lifetime| age < lifetime - MAX_RENEWAL_MARGIN.min(lifetime / 4))
    }

    pub(crate) fn has_expired(&self) -> bool {
        !self.has_token(|age, lifetime| age < lifetime)
    }

    /// A host that refuses a token this young would refuse the next one too.
    pub(crate) fn may_have_been_revoked(&self) -> bool {
        self.has_token(|age, _| age >= MIN_REJECTED_TOKEN_AGE)
    }

    fn terms(&self) -> Terms {
        let client_secret = self.client_secret.as_ref().map(|secret| match secret {
            ClientSecret::Basic(secret) => ("basic", secret.expose_secret()),
            ClientSecret::Post(secret) => ("post", secret.expose_secret()),
        });
        let refresh_token = self.refresh_token.as_ref().map(ExposeSecret::expose_secret);
        let all = (&self.endpoint, &self.client_id, client_secret, refresh_token, &self.parameters);
        digest(&SHA256, SecretString::from(format!("{all:?}")).expose_secret().as_bytes()).as_ref().to_vec()
    }

    fn request(&self) -> Result<Request<Body>, http::Error> {
        let mut form = form_urlencoded::Serializer::new(String::new());
        match &self.refresh_token {
            Some(token) => {
                form.extend_pairs([("grant_type", "refresh_token"), ("refresh_token", token.expose_secret())])
            }
            None => form.append_pair("grant_type", "client_credentials"),
        };
        form.extend_pairs(&self.parameters);
        let mut request = Request::post(self.endpoint.url.clone())
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(USER_AGENT, "longarm");
        match &self.client_secret {
            Some(ClientSecret::Basic(secret)) => {
                let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
                let pair = format!("{}:{}", encode(&self.client_id), encode(secret.expose_secret()));
                let mut value = HeaderValue::try_from(format!("Basic {}", STANDARD.encode(pair)))?;
                value.set_sensitive(true);
                request = request.header(AUTHORIZATION, value);
            }
            Some(ClientSecret::Post(secret)) => {
                form.append_pair("client_id", &self.client_id).append_pair("client_secret", secret.expose_secret());
            }
            None => drop(form.append_pair("client_id", &self.client_id)),
        }
        let form = form.finish();
        request.header(CONTENT_LENGTH, form.len()).body(body::full(form.into()))
    }
}

#[derive(Clone)]
pub(crate) struct Fetcher {
    pub session: Arc<dyn Session>,
    pub tls: Tls,
}

impl Fetcher {
    /// Replaces the token that `stale` holds, unless someone else has done so.
    pub async fn renew(&self, grants: &Grants, stale: &Arc<Credential>) -> Result<(), Failure> {
        let (Role::Fetched(fetch), Some(store)) = (&stale.role, grants.tokens()) else { return Ok(()) };
        let explained = |failure: Failure| Failure {
            text: format!("No access token could be fetched for credential {}. {}", stale.id, failure.text),
            ..failure
        };
        // Ahead of the queue, so that one environment's refusal is not handed to another's sessions.
        judge::permit(grants, fetch.endpoint.target()).map_err(explained)?;
        let (turn, asked_at) = (store.renewals().turn(&stale.id), Instant::now());
        let (fetcher, stale) = (self.clone(), stale.clone());
        let renewal = store.renewals().spawn(async move {
            let mut latest_failure = turn.lock().await;
            if let Some((_, failure)) = latest_failure.as_ref().filter(|(at, _)| *at > asked_at) {
                return Err(failure.clone());
            }
            let outcome = fetcher.take_turn(&stale).await;
            *latest_failure = outcome.clone().err().map(|failure| (Instant::now(), failure));
            outcome
        });
        renewal.await.unwrap_or_else(|_| Err(unavailable("The server is stopping.".to_owned()))).map_err(explained)
    }

    async fn take_turn(&self, stale: &Credential) -> Result<(), Failure> {
        let _claim = match self.session.grants().await.map_err(unavailable)?.tokens() {
            Some(store) => store.renewals().claim(&stale.id).await.map_err(unavailable)?,
            None => return Ok(()),
        };
        // Read again, since the node that had the claim may have stored a new token.
        let grants = self.session.grants().await.map_err(unavailable)?;
        let current = grants.credential(&stale.placeholder).filter(|current| current.id == stale.id);
        let (Some(credential @ Credential { role: Role::Fetched(fetch), .. }), Some(store)) =
            (current.map(Arc::as_ref), grants.tokens())
        else {
            return Ok(());
        };
        let fetched_at = |fetch: &Fetch| fetch.token.as_ref().map(|token| token.fetched_at);
        let replaced = matches!(&stale.role, Role::Fetched(old) if fetched_at(old) != fetched_at(fetch));
        if replaced && !fetch.is_due() {
            return Ok(());
        }

        let permit = judge::permit(&grants, fetch.endpoint.target())?;
        let renewals = store.renewals();
        renewals.check_pause(&stale.id, &fetch.terms())?;
        let (entry, fetched_at) = (Entry::new(self.session.clone(), permit.target().clone()), SystemTime::now());
        let asked = timeout(TOKEN_TIMEOUT, self.ask(credential, fetch, &permit, entry.notes(), renewals)).await;
        let too_slow = || Failure::timed_out(format!("{} did not answer in time.", permit.target()));
        let reply = asked.unwrap_or_else(|_| Err(too_slow())).inspect_err(|failure| entry.notes().failed(failure));
        entry.finish();
        if reply.is_err() {
            store.note_failure(&stale.id).await;
        }
        let reply = reply?;

        // Some servers send the number as a string.
        let seconds = reply.members["expires_in"].as_f64().or_else(|| reply.text("expires_in")?.parse().ok());
        let lifetime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).filter(|it| !it.is_zero());
        let token = AccessToken {
            secret: reply.text("access_token").unwrap_or_default().into(),
            previous: fetch.token.as_ref().map(|token| token.secret.clone()),
            fetched_at,
            lifetime: lifetime.unwrap_or(DEFAULT_TOKEN_LIFETIME).min(MAX_TOKEN_LIFETIME),
        };
        let rotated = reply.text("refresh_token").filter(|_| fetch.refresh_token.is_some()).map(SecretString::from);
        store.keep_fetched(&stale.id, token, rotated).await.map_err(|cause| unavailable(format!("{cause}.")))
    }

    /// Returns a reply that has an access token.
    async fn ask(
        &self,
        credential: &Credential,
        fetch: &Fetch,
        permit: &Permit,
        notes: &Notes,
        renewals: &Renewals,
    ) -> Result<Reply, Failure> {
        let failed = |cause: &str| Failure::bad_gateway(format!("The token endpoint {} {cause}.", permit.target()));
        notes.request(&Method::POST, fetch.endpoint.url.path());
        notes.allowed(&format!("{}; the broker's own request for a token", permit.rule()));
        let request = fetch.request().ok().filter(|_| notes.swapping(&credential.id));
        let request = request.ok_or_else(|| failed("could not be asked"))?;
        let basic = request.headers().get(AUTHORIZATION).cloned();
        notes.sent(request.body().size_hint().lower() as usize);

        let upstream = Upstream::new(self.session.clone(), Some(self.tls.clone()));
        let (head, body) = upstream.send(permit, request, notes).await?.into_parts();
        notes.status(head.status);
        let text = reply::read(&head.headers, body).await;
        let text = text.map_err(|error| failed(&format!("sent an unusable response: {}", explain(&*error))))?;
        notes.received(text.len());
        match Reply::parse(&head.headers, &text) {
            Some(reply) if head.status.is_success() && reply.text("access_token").is_some() => {
                renewals.granted(&credential.id);
                Ok(reply)
            }
            reply => {
                let code = reply.as_ref().and_then(|reply| reply.text("error"));
                let code = code.filter(|code| STANDARD_ERRORS.contains(code)).unwrap_or("no access_token");
                let mut failure = failed(&format!("answered {} ({code})", head.status.as_u16()));
                failure.token_refusal = Some(Arc::new(TokenRefusal::new(credential, basic, &head, text, reply)));
                renewals.refused(&credential.id, fetch.terms(), &failure);
                Err(failure)
            }
        }
    }
}

fn unavailable(text: String) -> Failure {
    Failure::denied(StatusCode::SERVICE_UNAVAILABLE, text)
}
