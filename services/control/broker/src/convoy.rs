//! Runs a client's connection and its connections to the host as one task.
//!
//! hyper's two halves wake each other several times for each request. Between tasks that goes through the scheduler,
//! which soon calls in another thread. Here it sets a bit.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures::FutureExt;
use futures::future::{AbortHandle, BoxFuture, abortable};
use futures::task::AtomicWaker;
use parking_lot::Mutex;

use crate::batched::wake_after_others;

/// After this many, other tasks get a turn.
const MAX_ROUNDS: usize = 16;

const LEADER: u8 = 1;
const FOLLOWERS: u8 = 2;
const POLLING: u8 = 4;

#[derive(Clone, Default)]
pub(crate) struct Convoy {
    bell: Arc<Bell>,
    /// `None` while nothing leads.
    joining: Arc<Mutex<Option<Vec<BoxFuture<'static, ()>>>>>,
}

/// Dropping it ends the follower.
pub(crate) struct Follower(AbortHandle);

impl Drop for Follower {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[derive(Default)]
struct Bell {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Bell {
    fn ring(&self, bit: u8) {
        if self.state.fetch_or(bit, Ordering::AcqRel) & POLLING == 0 {
            self.task.wake();
        }
    }
}

struct Rope(Arc<Bell>, u8);

impl Wake for Rope {
    fn wake(self: Arc<Self>) {
        self.0.ring(self.1);
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.ring(self.1);
    }
}

impl Convoy {
    /// With no leader, it gets a task of its own.
    pub fn add(&self, work: impl Future + Send + 'static) -> Follower {
        let (work, handle) = abortable(work.map(drop));
        match &mut *self.joining.lock() {
            Some(joining) => joining.push(work.map(drop).boxed()),
            None => drop(tokio::spawn(work)),
        }
        self.bell.ring(FOLLOWERS);
        Follower(handle)
    }

    /// Those that are added meanwhile end with the leader. A convoy is led once.
    pub async fn lead<T>(&self, leader: impl Future<Output = T>) -> T {
        let (bell, mut leader, mut followers) = (&self.bell, pin!(leader), Vec::new());
        let [for_leader, for_followers] = [LEADER, FOLLOWERS].map(|bit| Waker::from(Arc::new(Rope(bell.clone(), bit))));
        *self.joining.lock() = Some(Vec::new());
        bell.ring(LEADER);
        poll_fn(|task| {
            bell.task.register(task.waker());
            for _ in 0..MAX_ROUNDS {
                let rung = bell.state.swap(POLLING, Ordering::AcqRel);
                if rung & LEADER != 0
                    && let Poll::Ready(done) = leader.as_mut().poll(&mut Context::from_waker(&for_leader))
                {
                    return Poll::Ready(done);
                }
                if rung & FOLLOWERS != 0 {
                    followers.extend(self.joining.lock().iter_mut().flat_map(std::mem::take));
                    followers.retain_mut(|each| each.poll_unpin(&mut Context::from_waker(&for_followers)).is_pending());
                }
                if bell.state.compare_exchange(POLLING, 0, Ordering::AcqRel, Ordering::Acquire).is_ok() {
                    return Poll::Pending;
                }
            }
            wake_after_others(task.waker());
            Poll::Pending
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::{mpsc, oneshot};

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn no_wake_up_is_lost_between_leader_follower_and_other_tasks() {
        let convoy = Convoy::default();
        let ((to_follower, mut from_leader), (to_task, mut from_follower), (to_leader, mut from_task)) =
            (mpsc::channel(1), mpsc::channel(1), mpsc::channel(1));
        tokio::spawn(async move {
            while let Some(number) = from_follower.recv().await {
                to_leader.send(number).await.unwrap();
            }
        });
        let leader = async {
            let _follower = convoy.add(async move {
                while let Some(number) = from_leader.recv().await {
                    to_task.send(number).await.unwrap();
                }
            });
            for number in 0..10_000 {
                to_follower.send(number).await.unwrap();
                assert_eq!(from_task.recv().await, Some(number));
            }
        };
        convoy.lead(leader).await;
    }

    #[tokio::test]
    async fn a_follower_ends_with_its_handle_whether_or_not_something_leads() {
        let convoy = Convoy::default();
        let add_and_drop = async || {
            let ((started, has_started), (held, ended)) = (oneshot::channel(), oneshot::channel::<()>());
            let follower = convoy.add(async move {
                let _held = held;
                started.send(()).unwrap();
                std::future::pending::<()>().await;
            });
            has_started.await.unwrap();
            drop(follower);
            assert!(ended.await.is_err());
        };
        add_and_drop().await;
        convoy.lead(add_and_drop()).await;
    }
}
