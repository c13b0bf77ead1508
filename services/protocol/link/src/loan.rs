//! A stream that stands for a socket. Inside one process the socket itself is lent, and its bytes pass the link by.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::oneshot;

use crate::Stream;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Socket for T {}

pub trait Lendable: Socket {
    /// From here on the caller's runtime waits for it, and no other thread has to pass on its readiness.
    fn adopt(self: Box<Self>) -> io::Result<Box<dyn Lendable>>;
}

impl Lendable for TcpStream {
    fn adopt(self: Box<Self>) -> io::Result<Box<dyn Lendable>> {
        Ok(Box::new(Self::from_std(self.into_std()?)?))
    }
}

impl Lendable for UnixStream {
    fn adopt(self: Box<Self>) -> io::Result<Box<dyn Lendable>> {
        Ok(Box::new(Self::from_std(self.into_std()?)?))
    }
}

/// Where sockets wait for their borrowers, by ticket. Both ends of an in-memory link share one.
#[derive(Default)]
pub(crate) struct Shelf {
    loans: Mutex<HashMap<u64, Loan>>,
    next_ticket: AtomicU64,
}

/// Dropping it takes back a loan that nobody came for.
struct Shelved<'a> {
    shelf: &'a Shelf,
    ticket: u64,
}

type Lender = oneshot::Sender<Box<dyn Lendable>>;

/// Dropping it returns the socket. It fails once the lender has stopped waiting for that.
struct Loan {
    /// `None` only while being dropped.
    lent: Option<(Box<dyn Lendable>, Lender)>,
    unread: Bytes,
    /// The lender waits for this to end.
    stream: Option<Stream>,
}

impl Stream {
    /// Answers the peer's [`take_over`](Self::take_over). `first` is what has been read from the socket already.
    ///
    /// The caller goes on to copy both ways between this stream and the socket that it gets back. After a loan, that
    /// leaves only the closing, which is thus the same on every kind of link.
    pub async fn hand_over(&mut self, first: Bytes, socket: Box<dyn Lendable>) -> io::Result<Box<dyn Lendable>> {
        let Some(shelf) = self.shelf.clone() else { return self.write_all(&first).await.map(|()| socket) };
        let (lender, returned) = oneshot::channel();
        let shelved = shelf.put(Loan { lent: Some((socket, lender)), unread: first, stream: None });
        self.write_u64(shelved.ticket).await?;
        tokio::io::copy(self, &mut tokio::io::sink()).await?;
        drop(shelved);
        returned.await.map_err(io::Error::other)
    }

    /// The connection that the peer hands over, from its first byte.
    pub async fn take_over(mut self) -> io::Result<Box<dyn Socket>> {
        let Some(shelf) = self.shelf.clone() else { return Ok(Box::new(self)) };
        let mut loan = shelf.take(self.read_u64().await?).ok_or(io::ErrorKind::ConnectionReset)?;
        loan.stream = Some(self);
        if let Some((socket, lender)) = loan.lent.take() {
            loan.lent = Some((socket.adopt()?, lender));
        }
        Ok(Box::new(loan))
    }
}

impl Shelf {
    fn put(&self, loan: Loan) -> Shelved<'_> {
        let ticket = self.next_ticket.fetch_add(1, Ordering::Relaxed);
        self.loans.lock().insert(ticket, loan);
        Shelved { shelf: self, ticket }
    }

    fn take(&self, ticket: u64) -> Option<Loan> {
        self.loans.lock().remove(&ticket)
    }
}

impl Drop for Shelved<'_> {
    fn drop(&mut self) {
        self.shelf.take(self.ticket);
    }
}

impl Loan {
    fn socket(&mut self, cx: &mut Context<'_>) -> io::Result<Pin<&mut dyn Lendable>> {
        let (socket, lender) = self.lent.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        match lender.poll_closed(cx) {
            Poll::Pending => Ok(Pin::new(&mut **socket)),
            Poll::Ready(()) => Err(io::ErrorKind::ConnectionReset.into()),
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some((socket, lender)) = self.lent.take() {
            // With the lender gone, the socket closes here.
            let _ = lender.send(socket);
        }
    }
}

impl AsyncRead for Loan {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return self.socket(cx)?.poll_read(cx, buf);
        }
        let count = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Loan {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.socket(cx)?.poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.socket(cx)?.poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.lent.as_ref().is_some_and(|(socket, _)| socket.is_write_vectored())
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket(cx)?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket(cx)?.poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{DuplexStream, copy_bidirectional, duplex};
    use tokio::task::JoinHandle;

    use super::*;
    use crate::{Incoming, Link};

    impl Lendable for DuplexStream {
        fn adopt(self: Box<Self>) -> io::Result<Box<dyn Lendable>> {
            Ok(self)
        }
    }

    type Ends = [(Link, Incoming); 2];

    async fn both_kinds() -> [Ends; 2] {
        let ((a_opens, b_accepts), (b_opens, a_accepts)) = (duplex(1024), duplex(1024));
        let apart = [Link::over(a_opens, a_accepts).await.unwrap(), Link::over(b_opens, b_accepts).await.unwrap()];
        [Link::in_memory().await.unwrap(), apart]
    }

    /// Returns the program's end of a socket, the task that has handed the other over, and the peer's stream.
    async fn handed_over([(link, _), (_, incoming)]: &mut Ends) -> (DuplexStream, JoinHandle<io::Result<()>>, Stream) {
        let (mut stream, (program, socket)) = (link.open().await.unwrap(), duplex(1024));
        let lender = tokio::spawn(async move {
            let mut socket = stream.hand_over("first ".into(), Box::new(socket)).await?;
            copy_bidirectional(&mut socket, &mut stream).await.map(drop)
        });
        (program, lender, incoming.accept().await.unwrap())
    }

    async fn read_all(mut from: impl AsyncRead + Unpin) -> io::Result<String> {
        let mut text = String::new();
        from.read_to_string(&mut text).await.map(|_| text)
    }

    #[tokio::test]
    async fn bytes_and_ends_pass_both_ways() {
        for mut ends in both_kinds().await {
            let (mut program, lender, stream) = handed_over(&mut ends).await;
            let mut taken = stream.take_over().await.unwrap();
            program.write_all(b"second").await.and(program.shutdown().await).unwrap();
            assert_eq!(read_all(&mut taken).await.unwrap(), "first second");
            taken.write_all(b"answer").await.unwrap();
            drop(taken);
            assert_eq!(read_all(program).await.unwrap(), "answer");
            lender.await.unwrap().unwrap();
        }
    }

    #[tokio::test]
    async fn a_socket_that_nobody_takes_is_closed() {
        for mut ends in both_kinds().await {
            let (program, _, stream) = handed_over(&mut ends).await;
            drop(stream);
            assert_eq!(read_all(program).await.unwrap(), "");
        }
    }

    #[tokio::test]
    async fn a_lent_socket_no_longer_needs_the_runtime_that_opened_it() {
        let [(link, _), (_, incoming)] = &mut Link::in_memory().await.unwrap();
        let opener = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        let (program, socket) = std::os::unix::net::UnixStream::pair().unwrap();
        socket.set_nonblocking(true).unwrap();
        let socket = {
            let _entered = opener.enter();
            UnixStream::from_std(socket).unwrap()
        };
        let mut stream = link.open().await.unwrap();
        tokio::spawn(async move { stream.hand_over(Bytes::new(), Box::new(socket)).await.map(drop) });
        let mut taken = incoming.accept().await.unwrap().take_over().await.unwrap();
        opener.shutdown_background();
        io::Write::write_all(&mut &program, b"x").unwrap();
        assert_eq!(taken.read_u8().await.unwrap(), b'x');
    }

    #[tokio::test]
    async fn a_loan_passes_the_link_by_and_ends_with_its_lender() {
        let mut ends = Link::in_memory().await.unwrap();
        let (mut program, lender, stream) = handed_over(&mut ends).await;
        let mut taken = stream.take_over().await.unwrap();
        // The link would take far more than the socket does.
        assert_eq!(taken.write(&[7; 4096]).await.unwrap(), 1024);
        program.read_exact(&mut [0; 1024]).await.unwrap();
        let reader = tokio::spawn(read_all(taken));
        tokio::task::yield_now().await;
        lender.abort();
        assert_eq!(reader.await.unwrap().unwrap_err().kind(), io::ErrorKind::ConnectionReset);
        assert_eq!(read_all(program).await.unwrap(), "");
    }
}
