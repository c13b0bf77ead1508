//! A WebSocket after its handshake: bytes both ways, counted and not read.

use std::sync::Arc;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio_util::io::{InspectReader, InspectWriter};

use crate::flight::Flight;
use crate::record::Entry;

pub(crate) struct WebSocket {
    pub client: OnUpgrade,
    pub host: OnUpgrade,
    pub entry: Entry,
    pub flight: Arc<Flight>,
}

impl WebSocket {
    pub async fn carry(self) {
        let Self { client, host, entry, flight } = self;
        let Ok((client, host)) = tokio::try_join!(client, host) else { return };
        let notes = entry.notes();
        let host = InspectWriter::new(TokioIo::new(host), |bytes| notes.sent(bytes.len()));
        let mut host = InspectReader::new(host, |bytes| notes.received(bytes.len()));
        let carried = flight.unless_cut(async {
            // Either side may leave without a goodbye, and there is nobody to tell.
            let mut client = TokioIo::new(client);
            // hyper may hand the connection over with its 101 still unsent.
            client.flush().await.ok();
            tokio::io::copy_bidirectional(&mut client, &mut host).await.ok();
            Ok(())
        });
        match carried.await {
            Ok(()) => entry.finish(),
            Err(cause) => entry.cut_short(&cause.text),
        }
    }
}
