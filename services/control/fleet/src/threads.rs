//! The threads that serve sandboxes' brokered connections.
//!
//! Each has a runtime of its own, so a connection stays on one thread: its buffers stay in that core's cache, and the
//! broker can batch the writes of a thread's connections. A busy sandbox also takes no turn from the API or a session.

use std::sync::{Arc, mpsc};
use std::{io, thread};

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

/// On a busy thread, every second task to run is one that another thread woke, such as for a credential's rotation.
const GLOBAL_QUEUE_INTERVAL: u32 = 2;

/// They end, with all that they serve, when this is dropped.
pub(crate) struct BrokerThreads {
    /// Each connection holds a reference to its thread's, which is how they are counted.
    runtimes: Vec<Arc<Handle>>,
    home: Handle,
    _running: DropGuard,
}

impl BrokerThreads {
    /// As many as the caller's runtime has.
    pub(crate) fn start() -> io::Result<Self> {
        let (home, stop) = (Handle::current(), CancellationToken::new());
        let _running = stop.clone().drop_guard();
        let runtimes = (0..home.metrics().num_workers()).map(|_| start_thread(stop.clone()).map(Arc::new));
        let runtimes = runtimes.collect::<io::Result<_>>()?;
        Ok(Self { runtimes, home, _running })
    }

    /// On the thread that has the fewest connections. Dropping the future ends the work.
    pub(crate) async fn serve(&self, work: impl Future<Output = io::Result<()>> + Send + 'static) -> io::Result<()> {
        let idlest = self.runtimes.iter().min_by_key(|runtime| Arc::strong_count(runtime)).cloned();
        let runtime = idlest.ok_or(io::ErrorKind::NotFound)?;
        AbortOnDropHandle::new(runtime.spawn(work)).await?
    }

    /// On the runtime that started these. A pooled connection to the database belongs to the runtime that opened it,
    /// and no commit should wait for a thread that a sandbox keeps busy.
    pub(crate) async fn at_home<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> io::Result<T> {
        Ok(AbortOnDropHandle::new(self.home.spawn(work)).await?)
    }
}

fn start_thread(stop: CancellationToken) -> io::Result<Handle> {
    let (started, outcome) = mpsc::channel();
    // The runtime is made there, since async code may not drop one, as it would if the thread did not start.
    thread::Builder::new().name("broker".to_owned()).spawn(move || {
        match Builder::new_current_thread().enable_all().global_queue_interval(GLOBAL_QUEUE_INTERVAL).build() {
            Ok(runtime) => {
                started.send(Ok(runtime.handle().clone())).ok();
                runtime.block_on(stop.cancelled());
            }
            Err(error) => drop(started.send(Err(error))),
        }
    })?;
    outcome.recv().map_err(io::Error::other)?
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::sync::oneshot;

    use super::*;

    /// Returns the thread that serves it, what stops it when dropped, and what fails once it has stopped.
    async fn connection(
        threads: &Arc<BrokerThreads>,
    ) -> (thread::ThreadId, AbortOnDropHandle<io::Result<()>>, oneshot::Receiver<()>) {
        let (threads, (started, thread), (held, ended)) = (threads.clone(), oneshot::channel(), oneshot::channel());
        let work = async move {
            let _held = held;
            started.send(thread::current().id()).unwrap();
            pending().await
        };
        let caller = AbortOnDropHandle::new(tokio::spawn(async move { threads.serve(work).await }));
        (thread.await.unwrap(), caller, ended)
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn a_connection_goes_to_the_idlest_thread_and_ends_with_its_caller() {
        let threads = Arc::new(BrokerThreads::start().unwrap());
        let ((first, _caller, _), (second, caller, ended)) = (connection(&threads).await, connection(&threads).await);
        assert_ne!(first, second);
        caller.abort();
        assert!(caller.await.is_err() && ended.await.is_err());
        assert_eq!(connection(&threads).await.0, second);
    }

    #[tokio::test]
    async fn work_for_home_runs_there() {
        let (threads, home) = (Arc::new(BrokerThreads::start().unwrap()), thread::current().id());
        let inner = threads.clone();
        let work = async move {
            assert_ne!(thread::current().id(), home);
            assert_eq!(inner.at_home(async { thread::current().id() }).await?, home);
            Ok(())
        };
        threads.serve(work).await.unwrap();
    }
}
