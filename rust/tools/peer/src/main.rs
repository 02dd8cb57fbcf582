// SPDX-License-Identifier: GPL-2.0

//! A scripted o2ib node in user space, for testing drivers.

#![deny(unsafe_code)]

mod bad;
mod crowd;
mod fleet;
mod handshake;
mod late;
mod lnet;
mod node;
mod persona;
mod rdma;
mod script;
mod session;
mod sink;
mod wire;

use anyhow::{ensure, Result};
use clap::{Parser, Subcommand};
use handshake::{dial, Listener, Manners, Spoil};
use script::Step;
use serde_json::json;
use std::{
    net::{Ipv4Addr, SocketAddrV4},
    ops::RangeInclusive,
    process::ExitCode,
    thread,
};

/// Plays an o2ib node, well or badly, and fails if the other node does not do as it must.
#[derive(Parser)]
#[command(after_help = script::help())]
struct Arguments {
    #[command(flatten)]
    us: persona::Persona,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Connect, and take the steps
    Connect {
        /// The other node's address
        target: Ipv4Addr,
        steps: Vec<Step>,
        /// Get this field of the CONNREQ wrong
        #[arg(long, value_name = "FIELD")]
        spoil: Option<Spoil>,
        /// First wait for the other node's request, and never answer it
        #[arg(long)]
        race: bool,
    },
    /// Accept one connection, and take the steps
    Listen {
        #[command(flatten)]
        manners: Manners,
        steps: Vec<Step>,
    },
    /// Write to a key of a standalone node after its transfer has ended
    LateWrite {
        /// The other node's address
        target: Ipv4Addr,
        ending: late::Ending,
    },
    /// Bring up many idle connections, and time that
    Crowd(crowd::Crowd),
    /// Play many nodes, which answer pings and transfers
    Fleet(fleet::Fleet),
    /// Bind whichever of these ports are free, and keep them until killed
    Hold { first: u16, last: u16 },
}

fn hold(us: &persona::Persona, ports: RangeInclusive<u16>) -> Result<()> {
    rdma::raise_file_limit()?;
    let bound = ports.map(|port| rdma::Id::bound(SocketAddrV4::new(us.addr, port)));
    let ids: Vec<_> = bound.flatten().collect();

    ensure!(!ids.is_empty(), "none of those ports can be bound");
    us.report("holding", json!({"ports": ids.len()}));
    loop {
        thread::park();
    }
}

fn run(Arguments { us, command }: Arguments) -> Result<()> {
    match command {
        Command::Connect {
            target,
            steps,
            spoil,
            race,
        } => {
            let mut listener = race.then(|| Listener::new(&us)).transpose()?;
            let _unanswered = listener.as_mut().map(Listener::request).transpose()?;
            script::run(dial(&us, target, spoil)?, &steps)
        }
        Command::Listen { manners, steps } => {
            let mut listener = Listener::new(&us)?;
            script::run(listener.accept(&manners)?, &steps)
        }
        Command::LateWrite { target, ending } => late::write_late(&us, target, ending),
        Command::Crowd(crowd) => crowd.run(&us),
        Command::Fleet(fleet) => fleet.run(&us),
        Command::Hold { first, last } => hold(&us, first..=last),
    }
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else {
        return ExitCode::SUCCESS;
    };

    eprintln!("o2ib-peer: {error:#}");
    ExitCode::FAILURE
}
