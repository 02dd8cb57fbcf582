// SPDX-License-Identifier: GPL-2.0

//! SIGINT and SIGTERM: the first asks for an orderly end, and the second exits.

use crate::output::Exit;
use anyhow::Result;
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag,
};
use std::sync::{
    atomic::{AtomicBool, Ordering},
    Arc,
};

/// Whether a signal has come. The default catches none.
#[derive(Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn catch() -> Result<Self> {
        let this = Self::default();

        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_shutdown(signal, Exit::Interrupted as i32, this.0.clone())?;
            flag::register(signal, this.0.clone())?;
        }
        Ok(this)
    }

    pub fn has_come(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
