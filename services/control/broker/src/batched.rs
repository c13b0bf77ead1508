//! Holds small writes back until the thread's other connections have had their turn.
//!
//! Waking the reader costs more than the write does. When a thread's writes leave one after the other, only the first
//! finds it asleep. A thread with nothing else to do writes at once.
//!
//! It is for HTTP/1.1 only. HTTP/2 flushes after each frame, and its streams would wait for a turn each.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker, ready};

use futures::FutureExt;
use futures::task::AtomicWaker;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::{unconstrained, yield_now};

use crate::Io;
use crate::limits::MAX_BATCHED_BYTES;

/// What it holds leaves with a flush, with a larger write, or when it is dropped.
pub(crate) struct Batched {
    io: Box<dyn Io>,
    held: Vec<u8>,
    turn: Arc<Turn>,
    has_asked: bool,
}

#[derive(Default)]
struct Turn {
    has_come: AtomicBool,
    writer: AtomicWaker,
}

impl Wake for Turn {
    fn wake(self: Arc<Self>) {
        self.has_come.store(true, Ordering::Release);
        self.writer.wake();
    }
}

/// Wakes it once the thread has run its other tasks and looked for input.
pub(crate) fn wake_after_others(waker: &Waker) {
    let _ = pin!(yield_now()).poll(&mut Context::from_waker(waker));
}

impl Batched {
    pub fn new(io: Box<dyn Io>) -> Self {
        Self { io, held: Vec::new(), turn: Arc::default(), has_asked: false }
    }

    fn poll_turn(&mut self, cx: &Context<'_>) -> Poll<()> {
        self.turn.writer.register(cx.waker());
        if !std::mem::replace(&mut self.has_asked, true) {
            self.turn.has_come.store(false, Ordering::Release);
            wake_after_others(&self.turn.clone().into());
        }
        if self.turn.has_come.load(Ordering::Acquire) { Poll::Ready(()) } else { Poll::Pending }
    }

    fn poll_release(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.held.is_empty() {
            match ready!(Pin::new(&mut self.io).poll_write(cx, &self.held))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => drop(self.held.drain(..written)),
            }
        }
        self.has_asked = false;
        Poll::Ready(Ok(()))
    }
}

impl Drop for Batched {
    /// A response that is broken off still shows the client its status and its start.
    fn drop(&mut self) {
        unconstrained(poll_fn(|cx| self.poll_release(cx))).now_or_never();
    }
}

impl AsyncRead for Batched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Batched {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = parts.iter().map(|part| part.len()).sum();
        if self.held.len() + length > MAX_BATCHED_BYTES {
            ready!(self.poll_release(cx))?;
            return Pin::new(&mut self.io).poll_write_vectored(cx, parts);
        }
        parts.iter().for_each(|part| self.held.extend_from_slice(part));
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.held.is_empty() {
            ready!(self.poll_turn(cx));
            ready!(self.poll_release(cx))?;
        }
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_release(cx))?;
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

    use super::*;
    use crate::search::tests::seeded;

    fn pair(capacity: usize) -> (Batched, DuplexStream) {
        let (near, far) = duplex(capacity);
        (Batched::new(Box::new(near)), far)
    }

    async fn read_all(mut far: DuplexStream) -> Vec<u8> {
        let mut bytes = Vec::new();
        far.read_to_end(&mut bytes).await.unwrap();
        bytes
    }

    #[tokio::test]
    async fn a_flush_waits_for_the_threads_other_tasks() {
        let (mut batched, mut far) = pair(64);
        let writer = tokio::spawn(async move {
            batched.write_all(b"small").await.and(batched.flush().await).unwrap();
            batched
        });
        let other = tokio::spawn(async move { (far.read_u8().now_or_never().is_some(), far) });
        let ((came_early, mut far), _kept) = (other.await.unwrap(), writer.await.unwrap());
        assert!(!came_early);
        assert_eq!(far.read_u8().now_or_never().unwrap().unwrap(), b's');
    }

    #[tokio::test]
    async fn what_is_held_leaves_when_it_is_dropped() {
        let (mut batched, far) = pair(64);
        batched.write_all(b"last words").await.unwrap();
        drop(batched);
        assert_eq!(read_all(far).await, b"last words");
    }

    #[tokio::test]
    async fn a_reader_that_has_gone_fails_the_flush() {
        let (mut batched, _) = pair(64);
        batched.write_all(b"small").await.unwrap();
        assert_eq!(batched.flush().await.unwrap_err().kind(), io::ErrorKind::BrokenPipe);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn bytes_keep_their_order_and_few_are_held(
            writes in vec((0..MAX_BATCHED_BYTES * 3 / 2, any::<bool>()), 0..8), capacity in 100..MAX_BATCHED_BYTES * 2,
        ) {
            let (mut batched, far) = pair(capacity);
            let write = async {
                let mut sent = Vec::new();
                for (number, (length, flush)) in writes.into_iter().enumerate() {
                    let bytes = vec![number as u8; length];
                    batched.write_all(&bytes).await.unwrap();
                    if flush {
                        batched.flush().await.unwrap();
                    }
                    assert!(batched.held.len() <= if flush { 0 } else { MAX_BATCHED_BYTES });
                    sent.extend(bytes);
                }
                batched.shutdown().await.unwrap();
                sent
            };
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            let (sent, received) = runtime.block_on(async { tokio::join!(write, read_all(far)) });
            prop_assert_eq!(sent, received);
        }
    }
}
