//! What the control plane, a worker and a guest say to each other.
//!
//! A [`Link`] carries many byte streams over one pipe, and either side can open one. Every stream starts with one
//! [`frame`] that says what it is for: a [`worker::ToWorker`] or a [`worker::ToControl`]. Tool calls pass through the
//! worker untouched, in the terms of [`guest`].

pub mod direct;
pub mod floor;
pub mod frame;
pub mod guest;
mod loan;
pub mod mounts;
mod mux;
mod stream;
pub mod transport;
pub mod worker;

pub use loan::{Lendable, Socket};
pub use mux::{Incoming, Link};
pub use stream::Stream;
