use std::time::Duration;

use longarm_broker::limits::{HANDSHAKE_TIMEOUT, IDLE_TIMEOUT, REQUEST_HEAD_TIMEOUT, RESPONSE_HEAD_TIMEOUT};
use longarm_link::worker::Protocol;
use tokio::io::AsyncWriteExt;

use crate::peer::Peer;
use crate::rig::{PLACEHOLDER, Rig, SECRET, get, ok, post};

const WEBSOCKET: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n";

async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

/// A client and a host that have been through one exchange.
async fn warm(rig: &Rig) -> (Peer, Peer) {
    let (mut client, mut host, _) = rig.begin(get("")).await;
    host.send(ok("", "ok")).await;
    client.message().await;
    (client, host)
}

#[tokio::test]
async fn a_connection_that_the_host_closed_while_idle_is_replaced() {
    let rig = Rig::new().await;
    let (mut client, mut host) = warm(&rig).await;
    host.0.shutdown().await.unwrap();
    host.rest().await;
    let (seen, shown) = rig.exchange_on(&mut client, post("", "once"), ok("", "ok")).await;
    assert_eq!((seen.text(), shown.text(), rig.dials()), ("once", "ok", 2));
}

#[tokio::test]
async fn a_request_that_may_have_arrived_is_repeated_only_if_it_is_safe() {
    let rig = Rig::new().await;
    let (mut client, mut host) = warm(&rig).await;
    client.send(get("")).await;
    host.message().await;
    drop(host);
    let mut host = rig.host().await;
    host.message().await;
    host.send(ok("", "again")).await;
    assert_eq!(client.message().await.text(), "again");

    client.send(post("", "")).await;
    host.message().await;
    drop(host);
    assert_eq!((client.message().await.status(), rig.dials()), (502, 2));
}

#[tokio::test]
async fn two_lengths_are_refused_on_a_later_request_too() {
    let rig = Rig::new().await;
    let (mut client, _host) = warm(&rig).await;
    client.send(post("Transfer-Encoding: chunked\r\n", "0\r\n\r\n")).await;
    assert_eq!(client.message().await.status(), 400);
}

#[tokio::test]
async fn a_websocket_has_its_handshake_swapped_and_its_frames_untouched() {
    let rig = Rig::new().await;
    let (mut client, mut host, seen) = rig.begin(get(&format!("{WEBSOCKET}X-Key: {PLACEHOLDER}\r\n"))).await;
    assert_eq!(format!("{}\r\n", seen.head), get(&format!("{WEBSOCKET}X-Key: {SECRET}\r\n")));
    host.send(format!("HTTP/1.1 101 Switching Protocols\r\n{WEBSOCKET}X-Echo: {SECRET}\r\n\r\nearly\n")).await;
    let shown = client.head().await;
    assert_eq!(shown.head, format!("HTTP/1.1 101 Switching Protocols\r\n{WEBSOCKET}X-Echo: {PLACEHOLDER}\r\n"));
    assert_eq!((&*client.line().await, rig.record().status), ("early\n", Some(101)));
    client.send(format!("{PLACEHOLDER}\n")).await;
    assert_eq!(host.line().await.trim(), PLACEHOLDER);
    drop(client);
    assert!(host.rest().await.is_empty());
}

#[tokio::test]
async fn a_websocket_opens_though_its_host_stays_silent() {
    for (fields, body) in [("", ""), ("Content-Length: 2\r\n", "ab")] {
        let rig = Rig::new().await;
        let (mut client, mut host, _) = rig.begin(get(&format!("{WEBSOCKET}{fields}")) + body).await;
        host.send(format!("HTTP/1.1 101 Switching Protocols\r\n{WEBSOCKET}\r\n")).await;
        assert_eq!(client.head().await.status(), 101);
    }
}

#[tokio::test]
async fn no_other_upgrade_goes_through() {
    let (rig, h2c) = (Rig::new().await, WEBSOCKET.replace("websocket", "h2c"));
    let (seen, shown) = rig.exchange(get(&h2c), format!("HTTP/1.1 101 Switching Protocols\r\n{h2c}\r\n")).await;
    assert_eq!((seen.header("upgrade"), shown.status()), (None, 502));
}

#[tokio::test]
async fn a_client_that_leaves_is_on_record_and_frees_the_host() {
    for response in ["", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"] {
        let rig = Rig::new().await;
        let (mut client, mut host, _) = rig.begin(get(&format!("X-Key: {PLACEHOLDER}\r\n"))).await;
        if !response.is_empty() {
            host.send(response).await;
            client.head().await;
        }
        drop(client);
        let record = rig.first_record().await;
        assert!(record.allowed && record.credential_ids == ["cred"] && record.rule.contains("cut short"), "{record:?}");
        assert!(host.rest().await.is_empty());
    }
}

#[tokio::test]
async fn a_silent_host_is_a_504() {
    let rig = Rig::new().await;
    let (mut client, _host, _) = rig.begin(get("")).await;
    skip(RESPONSE_HEAD_TIMEOUT).await;
    assert_eq!(client.message().await.status(), 504);

    let mut client = rig.client().await;
    client.send(get("")).await;
    let mut host = Peer::new(rig.accept().await);
    host.exactly(1).await;
    skip(HANDSHAKE_TIMEOUT).await;
    let shown = client.message().await;
    assert!(shown.status() == 504 && shown.text().contains("TLS handshake"));
}

#[tokio::test]
async fn a_stalled_body_ends_at_the_idle_limit() {
    let rig = Rig::new().await;
    let (mut client, mut host, _) = rig.begin(get("")).await;
    host.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n").await;
    client.head().await;
    skip(IDLE_TIMEOUT).await;
    assert!(client.rest().await.is_empty() && rig.first_record().await.rule.contains("cut short"));
}

#[tokio::test]
async fn a_client_that_never_finishes_a_head_is_dropped() {
    let rig = Rig::new().await;
    let (mut client, _host) = warm(&rig).await;
    client.send("GET / HT").await;
    // A round trip on another connection shows that the broker has had its turn with this one.
    let mut witness = rig.client().await;
    witness.send("TRACE / HTTP/1.1\r\nHost: api.test\r\n\r\n").await;
    witness.message().await;
    skip(REQUEST_HEAD_TIMEOUT).await;
    assert!(client.rest().await.is_empty());
}

#[tokio::test]
async fn a_client_that_never_shakes_hands_is_dropped() {
    let rig = Rig::new().await;
    let mut client = Peer::new(rig.socket("api.test:443", Protocol::Tls, None).await);
    tokio::task::yield_now().await;
    skip(HANDSHAKE_TIMEOUT).await;
    assert!(client.rest().await.is_empty() && rig.first_record().await.rule.contains("timed out"));
}
