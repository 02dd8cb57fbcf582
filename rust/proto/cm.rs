// SPDX-License-Identifier: GPL-2.0

//! The life of a connection: what each event means in each state.

use super::health::Cause;

/// The state of a connection. It only ever moves down this list.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum State {
    /// Active: looking for the peer's link address.
    ResolvingAddr,
    /// Active: looking for a path.
    ResolvingRoute,
    /// Active: the CONNREQ is out.
    Connecting,
    /// Passive: the request was adopted, and the peer has yet to confirm.
    Accepting,
    /// Carrying messages.
    Established,
    /// Awaiting the flush of its queues.
    Closing,
    /// All its resources are released.
    Closed,
}

/// Something that the CM, the queue pair or the clock reports.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Event {
    /// The address was resolved.
    AddrResolved,
    /// The route was resolved.
    RouteResolved,
    /// The handshake is complete.
    Established,
    /// A message arrived, so the peer holds the handshake for complete.
    Traffic,
    /// The other side rejected the connection.
    Rejected,
    /// The address was not resolved.
    AddrError,
    /// The route was not resolved.
    RouteError,
    /// The peer did not answer, or its link address changed.
    Unreachable,
    /// The transport failed to set the connection up.
    ConnectError,
    /// The other side disconnected.
    Disconnected,
    /// The device is being removed.
    DeviceRemoval,
    /// The queue pair broke.
    QueueError,
    /// The time for the handshake is up.
    Deadline,
    /// Any other CM event.
    Other,
}

/// What the driver does about an event.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Action {
    /// Nothing.
    Ignore,
    /// Resolve the route, in [`State::ResolvingRoute`].
    ResolveRoute,
    /// Create the queues and send the CONNREQ, in [`State::Connecting`].
    Connect,
    /// Check the CONNACK, then establish or close.
    CheckAck,
    /// Establish.
    Establish,
    /// Tell the CM that its last packet is not needed, and establish.
    NotifyAndEstablish,
    /// Read the reject, and close.
    ReadReject,
    /// Close.
    Close(Cause),
}

impl Event {
    /// Every event, in the order in which to handle those that are pending together: progress
    /// comes before failure, as it does in time.
    pub const ALL: [Self; 14] = [
        Self::AddrResolved,
        Self::RouteResolved,
        Self::Established,
        Self::Traffic,
        Self::Rejected,
        Self::AddrError,
        Self::RouteError,
        Self::Unreachable,
        Self::ConnectError,
        Self::Disconnected,
        Self::DeviceRemoval,
        Self::QueueError,
        Self::Deadline,
        Self::Other,
    ];

    /// This event's bit in a set of pending events.
    pub fn bit(self) -> u32 {
        1 << self as u32
    }
}

impl State {
    /// What to do about `event`. Every pair is defined.
    pub fn on(self, event: Event) -> Action {
        use Action::{Close, Ignore};

        match (self, event) {
            (Self::Closing | Self::Closed, _) | (_, Event::Other) => Ignore,
            (_, Event::DeviceRemoval) => Close(Cause::DeviceGone),
            (_, Event::QueueError) => Close(Cause::QueueError),

            (Self::Established, Event::Disconnected) => Close(Cause::PeerClosed),
            // Traffic may have established it before the peer refused our CONNACK.
            (Self::Established, Event::Rejected) => Close(Cause::Reset),
            (Self::Established, _) => Ignore,

            (Self::ResolvingAddr, Event::AddrResolved) => Action::ResolveRoute,
            (Self::ResolvingRoute, Event::RouteResolved) => Action::Connect,
            (Self::Connecting, Event::Established) => Action::CheckAck,
            (Self::Connecting, Event::Rejected) => Action::ReadReject,
            (Self::Accepting, Event::Established) => Action::Establish,
            (Self::Accepting, Event::Traffic) => Action::NotifyAndEstablish,
            (_, Event::AddrResolved | Event::RouteResolved) => Ignore,
            (_, Event::Established | Event::Traffic) => Ignore,

            (_, Event::AddrError) => Close(Cause::NoAddress),
            (_, Event::RouteError) => Close(Cause::NoRoute),
            (_, Event::Unreachable) => Close(Cause::Unreachable),
            (_, Event::ConnectError) => Close(Cause::ConnectError),
            (_, Event::Rejected | Event::Disconnected) => Close(Cause::Reset),
            (_, Event::Deadline) => Close(Cause::ConnectTimeout),
        }
    }

    /// A word for statistics.
    pub fn name(self) -> &'static str {
        match self {
            Self::ResolvingAddr => "resolving_addr",
            Self::ResolvingRoute => "resolving_route",
            Self::Connecting => "connecting",
            Self::Accepting => "accepting",
            Self::Established => "established",
            Self::Closing => "closing",
            Self::Closed => "closed",
        }
    }
}
