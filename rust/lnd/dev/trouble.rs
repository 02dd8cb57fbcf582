// SPDX-License-Identifier: GPL-2.0

//! Why a dev can carry no traffic.

use super::binding::Unbound;
use core::fmt;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trouble {
    NoNetdev,
    LinkDown,
    Unbound(Unbound),
    PortDown,
    NoPools,
}

impl Trouble {
    /// Its word in debugfs.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::NoNetdev => "no_netdev",
            Self::LinkDown => "link_down",
            Self::Unbound(Unbound::Leaving) => "failover",
            Self::Unbound(Unbound::NoAddress) => "no_address",
            Self::Unbound(Unbound::NoDevice) => "no_device",
            Self::Unbound(Unbound::Unsuitable(_)) => "unsuitable",
            Self::Unbound(Unbound::DeviceFailed) => "device_failed",
            Self::Unbound(Unbound::Taken(_)) => "port_taken",
            Self::Unbound(Unbound::Failed(..)) | Self::NoPools => "setup_failed",
            Self::PortDown => "port_down",
        }
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoNetdev => "the interface is gone",
            Self::LinkDown => "the link is down",
            Self::Unbound(why) => return why.fmt(f),
            Self::PortDown => "its RDMA port is not active",
            Self::NoPools => "its pools could not be set up",
        })
    }
}
