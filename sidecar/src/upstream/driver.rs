//! Runs an HTTP/1.1 connection as a task that the reader of its reply can also move on.
//!
//! The library hands over one piece of a reply in each turn of its task. Left to that, ten events that
//! arrived together would leave in ten writes.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

pub(super) struct Driver(Mutex<State>);

struct State {
    /// Absent once it has ended.
    connection: Option<BoxFuture<'static, ()>>,
    /// The connection always wakes its own task, whoever moves it on.
    task: Waker,
}

impl Driver {
    pub fn spawn(connection: impl Future + Send + 'static) -> Arc<Self> {
        // A panic must end the connection, or its reply would be waited for without end.
        let connection = Some(AssertUnwindSafe(connection).catch_unwind().map(drop).boxed());
        let driver = Arc::new(Self(Mutex::new(State { connection, task: Waker::noop().clone() })));
        let own = driver.clone();
        tokio::spawn(std::future::poll_fn(move |context| {
            let state = &mut *own.0.lock();
            state.task.clone_from(context.waker());
            state.poll()
        }));
        driver
    }

    pub fn step(&self) {
        let state = &mut *self.0.lock();
        if state.poll().is_ready() {
            state.task.wake_by_ref();
        }
    }
}

impl State {
    fn poll(&mut self) -> Poll<()> {
        if let Some(connection) = &mut self.connection {
            std::task::ready!(connection.poll_unpin(&mut Context::from_waker(&self.task)));
        }
        self.connection = None;
        Poll::Ready(())
    }
}
