//! What can be seen only in the bytes of a client's connection: silence, and a head that declares two lengths.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep_until};

use crate::Io;
use crate::limits::{MAX_HEAD_BYTES, MAX_HEADERS};

#[derive(Clone)]
pub(crate) struct Watch(Arc<Mutex<Seen>>);

struct Seen {
    last_byte: Instant,
    /// The start of what was read since the last write. Unless the client pipelines, that is a request's head.
    since_write: Vec<u8>,
}

impl Watch {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Seen { last_byte: Instant::now(), since_write: Vec::new() })))
    }

    pub fn over(&self, io: Box<dyn Io>) -> Watched {
        Watched { io, watch: self.clone() }
    }

    /// Completes once no byte has moved either way for this long.
    pub async fn silence(&self, length: Duration) {
        loop {
            let deadline = self.0.lock().last_byte + length;
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }

    /// Whether the request just read had a `Content-Length` beside its `Transfer-Encoding`.
    ///
    /// hyper drops the first without a trace. A pipelined request escapes this check, and is still safe: it goes on
    /// with one framing, and hyper closes the connection after it.
    pub fn saw_two_lengths(&self) -> bool {
        let seen = self.0.lock();
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        request.parse(&seen.since_write).is_ok_and(|status| status.is_complete())
            && ["content-length", "transfer-encoding"]
                .iter()
                .all(|name| request.headers.iter().any(|header| header.name.eq_ignore_ascii_case(name)))
    }
}

pub(crate) struct Watched {
    io: Box<dyn Io>,
    watch: Watch,
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(cx, buffer))?;
        let read = &buffer.filled()[before..];
        let mut seen = self.watch.0.lock();
        seen.last_byte = Instant::now();
        let room = MAX_HEAD_BYTES - seen.since_write.len();
        seen.since_write.extend_from_slice(&read[..read.len().min(room)]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.io).poll_write_vectored(cx, parts))?;
        let mut seen = self.watch.0.lock();
        seen.last_byte = Instant::now();
        seen.since_write.clear();
        Poll::Ready(Ok(written))
    }

    /// Otherwise hyper copies each chunk of a body before it writes it.
    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
