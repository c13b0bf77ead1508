//! What a session may reach and spend, at one moment.

use std::sync::{Arc, OnceLock};

use aho_corasick::BuildError;
use longarm_policy::{Host, NetworkPolicy};
use parking_lot::Mutex;

use crate::scrub::{Scrubber, Substitute};
use crate::search::Needles;
use crate::{Credential, TokenStore, Usage};

pub struct Grants {
    network: NetworkPolicy,
    credentials: Vec<Arc<Credential>>,
    tokens: Option<Arc<dyn TokenStore>>,
    withheld: Option<String>,
    placeholders: OnceLock<Result<Arc<Placeholders>, BuildError>>,
    /// The latest of each kind. A connection has one host and repeats its Basic value, and building a scrubber costs
    /// more than a whole request.
    scrubber: Mutex<Option<Built>>,
    scrubber_with_substitutes: Mutex<Option<Built>>,
}

struct Built {
    host: Host,
    sent: Vec<Substitute>,
    scrubber: Option<Scrubber>,
}

pub(crate) type Placeholders = Needles<Arc<Credential>>;

impl Grants {
    /// Where two credentials share a placeholder, the first has it.
    pub fn new(network: NetworkPolicy, credentials: Vec<Credential>) -> Self {
        let credentials = credentials.into_iter().map(Arc::new).collect();
        Self {
            network,
            credentials,
            tokens: None,
            withheld: None,
            placeholders: OnceLock::new(),
            scrubber: Mutex::default(),
            scrubber_with_substitutes: Mutex::default(),
        }
    }

    /// For a host whose secrets are not to be had. A request that the rules allow gets a 503 with this text.
    pub fn withheld(network: NetworkPolicy, why: String) -> Self {
        Self { withheld: Some(why), ..Self::new(network, Vec::new()) }
    }

    pub fn why_withheld(&self) -> Option<&str> {
        self.withheld.as_deref()
    }

    /// Without it no token is fetched, and a response whose tokens should be captured is withheld.
    pub fn with_tokens(self, tokens: Arc<dyn TokenStore>) -> Self {
        Self { tokens: Some(tokens), ..self }
    }

    pub(crate) fn tokens(&self) -> Option<&Arc<dyn TokenStore>> {
        self.tokens.as_ref()
    }

    pub(crate) fn credential(&self, placeholder: &str) -> Option<&Arc<Credential>> {
        self.credentials.iter().find(|credential| credential.placeholder == placeholder)
    }

    pub(crate) fn bearer(&self) -> Option<&Arc<Credential>> {
        self.credentials.iter().find(|credential| credential.usage == Usage::Bearer)
    }

    pub fn network(&self) -> &NetworkPolicy {
        &self.network
    }

    /// Whether HTTPS to this host has to come to the broker instead of being tunnelled.
    pub fn brokers(&self, host: &Host) -> bool {
        self.credentials_for(host).next().is_some()
    }

    pub(crate) fn credentials_for(&self, host: &Host) -> impl Iterator<Item = &Arc<Credential>> {
        self.credentials.iter().filter(|credential| credential.concerns(host))
    }

    pub(crate) fn placeholders(&self) -> Result<Arc<Placeholders>, BuildError> {
        let entries = self.credentials.iter().map(|each| (each.placeholder.clone().into_bytes(), each.clone()));
        self.placeholders.get_or_init(|| Needles::new(entries.collect()).map(Arc::new)).clone()
    }

    /// Covers this host's secrets only. Scrubbing others would let any host confirm a guess at them.
    pub(crate) fn scrubber(&self, host: &Host, sent: &[Substitute]) -> Result<Option<Scrubber>, BuildError> {
        let latest = if sent.is_empty() { &self.scrubber } else { &self.scrubber_with_substitutes };
        if let Some(built) = latest.lock().as_ref().filter(|built| built.host == *host && built.sent == sent) {
            return Ok(built.scrubber.clone());
        }
        let scrubber = Scrubber::new(self.credentials_for(host).map(Arc::as_ref), sent)?;
        *latest.lock() = Some(Built { host: host.clone(), sent: sent.to_vec(), scrubber: scrubber.clone() });
        Ok(scrubber)
    }
}

#[cfg(test)]
mod tests {
    use longarm_policy::HostSet;

    use super::*;

    #[test]
    fn a_kept_scrubber_serves_only_the_same_host_and_substitutes() {
        let hosts = HostSet::Only(["a.test".parse().unwrap()].into_iter().collect());
        let credential = Credential::new("id".to_owned(), "PH".to_owned(), "the-secret".into(), hosts);
        let grants = Grants::new(NetworkPolicy::closed(), vec![credential]);
        let cases = [
            ("a.test", None, Some("PH basic-one basic-two")),
            ("b.test", None, None),
            ("a.test", Some(("basic-one", "1")), Some("PH 1 basic-two")),
            ("a.test", Some(("basic-two", "1")), Some("PH basic-one 1")),
            ("a.test", Some(("basic-two", "2")), Some("PH basic-one 2")),
            ("b.test", Some(("basic-two", "2")), Some("the-secret basic-one 2")),
        ];
        for (host, sent, expected) in cases.into_iter().flat_map(|case| [case; 2]) {
            let sent = sent.map(|(sent, original)| Substitute { sent: sent.into(), original: original.to_owned() });
            let scrubber = grants.scrubber(&host.parse().unwrap(), sent.as_slice()).unwrap();
            let scrubbed = scrubber.and_then(|scrubber| scrubber.text(b"the-secret basic-one basic-two"));
            assert_eq!(scrubbed.as_deref(), expected.map(str::as_bytes));
        }
    }
}
