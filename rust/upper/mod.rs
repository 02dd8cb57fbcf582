// SPDX-License-Identifier: GPL-2.0

//! What the driver moves messages for. A build has exactly one upper layer, whose `Node` lives from
//! loading to unloading.

#[cfg(ko2iblnd_lnet)]
mod lnet;
#[cfg(ko2iblnd_lnet)]
pub(crate) use lnet::Node;

#[cfg(not(ko2iblnd_lnet))]
mod standalone;
#[cfg(not(ko2iblnd_lnet))]
pub(crate) use standalone::Node;
