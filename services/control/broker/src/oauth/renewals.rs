//! When a credential's token endpoint may be asked: by one at a time, and not soon after it has refused.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use crate::failure::Failure;
use crate::limits::{FIRST_TOKEN_PAUSE, MAX_TOKEN_PAUSE};

/// The right to renew one credential's token. It holds the latest failure and its time.
type Turn = tokio::sync::Mutex<Option<(Instant, Failure)>>;

/// A digest of all that is sent to the endpoint, so that a change is seen without keeping a secret open.
pub(super) type Terms = Vec<u8>;

/// Keeps other processes from renewing a credential's token until it is dropped. An error's text goes to the sandbox.
type Claiming = Pin<Box<dyn Future<Output = Result<Box<dyn Send>, String>> + Send>>;

#[derive(Default)]
pub struct Renewals {
    claim: Option<Box<dyn Fn(String) -> Claiming + Send + Sync>>,
    /// With none, work runs on its caller's.
    runtime: Option<Handle>,
    under_way: TaskTracker,
    turns: Mutex<HashMap<String, Weak<Turn>>>,
    /// Only the endpoint's own answers count. One environment's trouble in reaching it must not hold up the others.
    refusals: Mutex<HashMap<String, Refusal>>,
}

struct Refusal {
    terms: Terms,
    failure: Failure,
    at: Instant,
    pause: Duration,
}

impl Renewals {
    /// Tokens are fetched and stored on `runtime`, where a sandbox that keeps its own thread busy cannot hold them up.
    pub fn new(runtime: Handle, claim: impl Fn(String) -> Claiming + Send + Sync + 'static) -> Self {
        Self { claim: Some(Box::new(claim)), runtime: Some(runtime), ..Self::default() }
    }

    /// The work goes on if its client hangs up, so that a rotated refresh token is not lost.
    pub(super) fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.under_way.spawn_on(work, &self.runtime.clone().unwrap_or_else(Handle::current))
    }

    /// Returns once no token is being fetched or stored.
    pub async fn settle(&self) {
        self.under_way.close();
        if !self.under_way.is_empty() {
            tracing::info!(count = self.under_way.len(), "waiting for OAuth tokens that are on their way");
        }
        self.under_way.wait().await;
    }

    /// For whoever has the credential's turn.
    pub(super) async fn claim(&self, credential_id: &str) -> Result<Box<dyn Send>, String> {
        let Some(claim) = &self.claim else { return Ok(Box::new(())) };
        claim(credential_id.to_owned()).await
    }

    /// One renewal at a time runs for each credential: a refresh token that is used twice may be revoked.
    pub(super) fn turn(&self, credential_id: &str) -> Arc<Turn> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        turns.get(credential_id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turn = Arc::default();
            turns.insert(credential_id.to_owned(), Arc::downgrade(&turn));
            turn
        })
    }

    /// Repeats a recent refusal of the same terms, since endpoints lock out a client that keeps asking.
    pub(super) fn check_pause(&self, credential_id: &str, terms: &Terms) -> Result<(), Failure> {
        let refusals = self.refusals.lock();
        let Some(refusal) = refusals.get(credential_id).filter(|it| it.terms == *terms) else { return Ok(()) };
        let left = refusal.pause.saturating_sub(refusal.at.elapsed());
        if left.is_zero() {
            return Ok(());
        }
        let text = format!("{} It can be asked again in {} s.", refusal.failure.text, left.as_secs_f64().ceil());
        Err(Failure { text, ..refusal.failure.clone() })
    }

    pub(super) fn refused(&self, credential_id: &str, terms: Terms, failure: &Failure) {
        let mut refusals = self.refusals.lock();
        refusals.retain(|_, refusal| refusal.at.elapsed() < refusal.pause + MAX_TOKEN_PAUSE);
        let earlier = refusals.get(credential_id).filter(|earlier| earlier.terms == terms);
        let pause = earlier.map_or(FIRST_TOKEN_PAUSE, |earlier| (2 * earlier.pause).min(MAX_TOKEN_PAUSE));
        refusals
            .insert(credential_id.to_owned(), Refusal { terms, failure: failure.clone(), at: Instant::now(), pause });
    }

    pub(super) fn granted(&self, credential_id: &str) {
        self.refusals.lock().remove(credential_id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pauses_double_up_to_a_limit_and_start_over_after_a_token() {
        let (renewals, terms, failure) = (Renewals::default(), vec![1], Failure::bad_gateway("No.".to_owned()));
        for _ in 0..2 {
            for seconds in [1, 2, 4, 8, 16, 32, 60, 60] {
                assert!(renewals.check_pause("id", &terms).is_ok());
                renewals.refused("id", terms.clone(), &failure);
                let text = renewals.check_pause("id", &terms).unwrap_err().text;
                assert_eq!(text, format!("No. It can be asked again in {seconds} s."));
                assert!(renewals.check_pause("id", &vec![2]).is_ok() && renewals.check_pause("other", &terms).is_ok());
                tokio::time::advance(Duration::from_secs(seconds)).await;
            }
            renewals.granted("id");
        }
    }
}
