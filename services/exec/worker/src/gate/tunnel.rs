//! A connection that the worker carries to its host. It outlives a link, and answers to the control plane whenever
//! there is one.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use longarm_link::Socket;
use longarm_link::Stream;
use longarm_link::frame::{self, MAX_CONTROL_BYTES};
use longarm_link::worker::{Close, Dialled, SandboxId, ToControl, Traffic, Tunnel};
use longarm_policy::Target;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::io::{InspectReader, InspectWriter};
use tokio_util::sync::CancellationToken;

use super::{Gate, ROUTE_WAIT, splice};

/// How long the bytes of a tunnel that has ended wait for a link to be reported on.
const REPORT_WAIT: Duration = Duration::from_secs(120);
const RESUME_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
struct State {
    sent: AtomicU64,
    received: AtomicU64,
    over: CancellationToken,
}

impl Gate {
    /// `stream` is the one that the tunnel was permitted on.
    pub(super) async fn tunnel(
        self: &Arc<Self>,
        (sandbox, target): (SandboxId, Target),
        mut stream: Stream,
        client: impl Socket,
        first: &[u8],
        host: TcpStream,
    ) -> io::Result<()> {
        // No byte leaves before the tunnel is on record.
        frame::write(&mut stream, &Dialled::Connected).await?;
        let row = timeout(ROUTE_WAIT, frame::read(&mut stream, MAX_CONTROL_BYTES)).await??;

        let state = Arc::new(State::default());
        let _ends = state.over.clone().drop_guard();
        // A task of its own, so that a tunnel which ends with its sandbox is reported too.
        tokio::spawn(self.clone().answer_for(Tunnel { sandbox, target, row }, stream, state.clone()));
        let count = |total: &AtomicU64, bytes: &[u8]| _ = total.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        let host = InspectWriter::new(host, |bytes| count(&state.sent, bytes));
        let host = InspectReader::new(host, |bytes| count(&state.received, bytes));
        state.over.run_until_cancelled(splice(client, first, host)).await.unwrap_or(Ok(()))
    }

    async fn answer_for(self: Arc<Self>, tunnel: Tunnel, mut stream: Stream, state: Arc<State>) {
        let (resume, mut cut) = (ToControl::Tunnel(tunnel), None);
        let conversation = async {
            while state.converse(&mut stream, &mut cut).await.is_err() {
                sleep(RESUME_PAUSE).await;
                let Ok(next) = self.open(&resume).await else { return };
                stream = next;
            }
        };
        tokio::select! {
            () = conversation => {}
            () = async { state.over.cancelled().await; sleep(REPORT_WAIT).await } => {}
        }
        // With no link to come, nobody could close it.
        state.over.cancel();
    }
}

impl State {
    /// Waits for the tunnel to end or for the order to close it, and reports. It fails if the link does.
    async fn converse(&self, stream: &mut Stream, cut: &mut Option<String>) -> io::Result<()> {
        if let Some(order) = self.over.run_until_cancelled(frame::read(stream, MAX_CONTROL_BYTES)).await {
            let Close(cause) = order?;
            *cut = Some(cause);
            self.over.cancel();
        }
        let (sent, received) = (self.sent.load(Ordering::Relaxed), self.received.load(Ordering::Relaxed));
        frame::write(stream, &Traffic { sent, received, cut: cut.clone() }).await?;
        // The control plane ends the stream once it has the report.
        tokio::io::copy(stream, &mut tokio::io::sink()).await.map(drop)
    }
}
