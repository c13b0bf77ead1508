//! Ends a sandbox's TLS, judges each request, swaps placeholders for secrets on the way out, and takes secrets out of
//! what comes back.
//!
//! `broker`, `http2` and `upstream` own the two legs and know which version of HTTP is spoken. `relay` lists the steps
//! between them, and those steps see only heads, frames and trailers.

mod authority;
mod batched;
mod body;
mod broker;
mod canary;
mod client;
mod coding;
mod convoy;
mod credential;
mod delivery;
mod expect;
mod failure;
mod fields;
mod flight;
mod grants;
mod grpc;
mod http2;
mod judge;
mod lenient;
pub mod limits;
mod media;
mod oauth;
mod outbound;
mod record;
mod relay;
mod scrub;
mod search;
mod session;
mod sign;
mod spelling;
mod swap;
mod tasks;
mod upload;
mod upstream;
mod watch;
mod websocket;

pub use authority::{CaMaterial, Error};
pub use body::{Body, BodyError};
pub use broker::{Broker, Settings};
pub use client::{Authorisation, RequestError};
pub use credential::{Credential, Role, Usage};
pub use grants::Grants;
pub use oauth::{
    AccessToken, BadTokenEndpoint, Capture, CapturedToken, ClientSecret, Fetch, Renewal, Renewals, TokenEndpoint,
    TokenRefusal, TokenStore,
};
pub use record::{Record, Unswapped};
pub use session::{Completion, Connection, Io, Session};
