// SPDX-License-Identifier: GPL-2.0

//! Many nodes that wait to be asked, each at an address of its own.

use crate::{
    handshake::{Listener, Manners},
    node::Node,
    persona::Persona,
    rdma,
};
use anyhow::Result;
use clap::Args;
use std::{net::Ipv4Addr, thread};

#[derive(Args, Debug)]
pub struct Fleet {
    /// The addresses of the nodes besides --addr
    addresses: Vec<Ipv4Addr>,
    /// These of them accept a connection, and then handle nothing
    #[arg(long, value_name = "ADDR", value_delimiter = ',')]
    hung: Vec<Ipv4Addr>,
}

fn play(us: &Persona, is_hung: bool) -> Result<()> {
    let (mut listener, mut neglected) = (Listener::new(us)?, Vec::new());

    loop {
        let session = listener.accept(&Manners::default())?;

        match is_hung {
            true => neglected.push(session),
            false => Node::new(session).serve(us.deadline())?,
        }
    }
}

impl Fleet {
    /// Goes on until it is killed, or until every node has failed or waited for --timeout.
    pub fn run(&self, us: &Persona) -> Result<()> {
        rdma::raise_file_limit()?;
        thread::scope(|scope| {
            for &addr in self.addresses.iter().chain([&us.addr]) {
                let mut us = us.clone();

                us.addr = addr;
                scope.spawn(move || {
                    if let Err(error) = play(&us, self.hung.contains(&addr)) {
                        eprintln!("o2ib-peer: {addr}: {error:#}");
                    }
                });
            }
        });
        anyhow::bail!("no node is left")
    }
}
