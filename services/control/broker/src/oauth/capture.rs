//! Takes the tokens out of a token endpoint's response, and puts new placeholders in their place.

use std::sync::Arc;

use http::header::CONTENT_ENCODING;
use http::response::Parts;
use secrecy::SecretString;
use serde_json::Value;

use super::reply::{self, Reply};
use super::{TokenEndpoint, TokenStore};
use crate::body::{self, Body, BodyError};
use crate::fields;
use crate::limits::MAX_TOKENS_PER_RESPONSE;
use crate::scrub::Substitute;

#[derive(Debug, PartialEq, Eq)]
pub struct Capture {
    pub endpoint: TokenEndpoint,
    /// The names of the members that hold tokens, at any depth.
    pub fields: Vec<String>,
}

#[derive(Debug)]
pub struct CapturedToken {
    pub secret: SecretString,
    /// Such a token is only ever sent back to the endpoint.
    pub refreshes: bool,
}

/// Returns the tokens, to be scrubbed from the rest of the response. Whatever could hide one is an error.
pub(crate) async fn capture(
    store: &Arc<dyn TokenStore>,
    credential_id: &str,
    capture: &Capture,
    head: &mut Parts,
    body: &mut Body,
) -> Result<Vec<Substitute>, BodyError> {
    let refused = head.status.is_client_error() || head.status.is_server_error();
    if !refused && !head.status.is_success() {
        return Err("a token endpoint's redirect could carry a token".into());
    }
    let mut text = reply::read(&head.headers, std::mem::take(body)).await?;
    let mut substitutes = Vec::new();
    match Reply::parse(&head.headers, &text) {
        Some(mut reply) => {
            // Some servers refuse with a 200.
            let refused = refused || reply.text("error").is_some();
            let mut places = Vec::new();
            find_tokens(&mut reply.members, &capture.fields, &mut places);
            if places.len() > MAX_TOKENS_PER_RESPONSE {
                return Err(format!("it holds over {MAX_TOKENS_PER_RESPONSE} tokens").into());
            }
            if !places.is_empty() {
                substitutes = replace(store, credential_id, places).await?;
                text = reply.render();
            } else if !refused {
                return Err("it has none of the credential's longarm.oauth.fields, so it may hide a token".into());
            }
        }
        None if refused => {}
        None => return Err("it is neither a JSON object nor a form, so its tokens cannot be captured".into()),
    }
    fields::remove(&mut head.headers, |name| name == CONTENT_ENCODING || fields::is_digest(name));
    fields::set_length(&mut head.headers, Some(text.len() as u64));
    *body = body::full(text);
    Ok(substitutes)
}

/// A token where it stands, and whether it is a refresh token.
type Found<'a> = (&'a mut String, bool);

/// The parser bounds the depth.
fn find_tokens<'a>(value: &'a mut Value, fields: &[String], found: &mut Vec<Found<'a>>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| find_tokens(item, fields, found)),
        Value::Object(members) => {
            for (name, member) in members {
                match member {
                    Value::String(token) => {
                        if !token.is_empty() && fields.contains(name) {
                            found.push((token, name.to_ascii_lowercase().contains("refresh")));
                        }
                    }
                    inner => find_tokens(inner, fields, found),
                }
            }
        }
        _ => {}
    }
}

async fn replace(store: &Arc<dyn TokenStore>, id: &str, places: Vec<Found<'_>>) -> Result<Vec<Substitute>, BodyError> {
    let token = |(text, refreshes): &Found<'_>| CapturedToken { secret: text.as_str().into(), refreshes: *refreshes };
    let (keeper, id, tokens) = (store.clone(), id.to_owned(), places.iter().map(token).collect::<Vec<_>>());
    let placeholders = store.renewals().spawn(async move { keeper.keep_captured(&id, &tokens).await }).await??;
    if placeholders.len() != places.len() {
        return Err("not all of its tokens could be kept".into());
    }
    let swap = |((text, _), original): (Found<'_>, String)| Substitute {
        sent: std::mem::replace(text, original.clone()).into(),
        original,
    };
    Ok(places.into_iter().zip(placeholders).map(swap).collect())
}
