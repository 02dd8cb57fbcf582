// SPDX-License-Identifier: GPL-2.0

//! Many idle connections from many NIDs.

use crate::{
    handshake::{name, Answer, Attempt},
    persona::Persona,
    rdma::{self, Arrival, Link},
};
use anyhow::Result;
use clap::{value_parser, Args};
use serde_json::json;
use std::{
    collections::{BTreeMap, VecDeque},
    net::Ipv4Addr,
    thread,
    time::{Duration, Instant},
};

/// Enough for keepalives, which are all that comes.
const RECEIVES: u16 = 2;

#[derive(Args, Debug)]
pub struct Crowd {
    /// The other node's address
    target: Ipv4Addr,
    /// How many connections to ask for
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    connections: u32,
    /// Spread them over this many addresses, counting up from --addr
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    addresses: u32,
    /// How many handshakes are under way at once
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u32).range(1..))]
    concurrency: u32,
    /// How many seconds to keep them
    #[arg(long, default_value_t = 0)]
    hold: u32,
    /// Confirm none of them, so that their handshakes stay under way (not on iWARP)
    #[arg(long)]
    unconfirmed: bool,
}

/// What came of the requests.
#[derive(Default)]
struct Tally {
    links: Vec<Link>,
    rejects: BTreeMap<String, u32>,
    waits: Vec<Duration>,
}

impl Crowd {
    /// Resolves the routes and creates the queues, which is not the other node's time.
    fn prepare(&self, us: &Persona) -> Result<Vec<(Persona, Attempt)>> {
        let member = |index| {
            let mut us = us.clone();
            us.addr = us
                .addr
                .to_bits()
                .wrapping_add(index % self.addresses)
                .into();
            us.receives = us.receives.or(Some(RECEIVES));
            let attempt = Attempt::prepare(&us, self.target, us.offer(self.target))?;
            Ok((us, attempt))
        };

        rdma::raise_file_limit()?;
        (0..self.connections).map(member).collect()
    }

    fn connect(&self, members: Vec<(Persona, Attempt)>) -> Result<Tally> {
        let (mut members, mut asked) = (members.into_iter(), VecDeque::new());
        let mut tally = Tally::default();

        loop {
            for (us, attempt) in members
                .by_ref()
                .take(self.concurrency as usize - asked.len())
            {
                let since = Instant::now();
                attempt.ask(&us, None)?;
                asked.push_back((us, attempt, since));
            }
            let Some((us, attempt, since)) = asked.pop_front() else {
                return Ok(tally);
            };

            let answer = attempt.answer(&us)?;
            tally.waits.push(since.elapsed());
            match answer {
                Answer::Granted(_) => tally.links.push(attempt.link),
                Answer::Rejected(why, _) => *tally.rejects.entry(name(&why)).or_default() += 1,
                Answer::Reset => *tally.rejects.entry("reset".into()).or_default() += 1,
            }
        }
    }

    pub fn run(&self, us: &Persona) -> Result<()> {
        let members = self.prepare(us)?;
        let hold = Duration::from_secs(self.hold.into());

        if self.unconfirmed {
            members
                .iter()
                .try_for_each(|(us, attempt)| attempt.ask(us, None))?;
            us.report("asked", json!({"connections": members.len()}));
            thread::sleep(hold);
            return Ok(());
        }

        let start = Instant::now();
        let mut tally = self.connect(members)?;
        tally.report(us, start.elapsed());
        let end = Instant::now() + hold;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            thread::sleep(left.min(Duration::from_secs(2)));
            tally.links.retain_mut(is_open);
        }
        us.report("held", json!({"connections": tally.links.len()}));
        Ok(())
    }
}

fn is_open(link: &mut Link) -> bool {
    loop {
        match link.receive(Instant::now()) {
            Ok(Arrival::Message(_)) => {}
            other => return matches!(other, Ok(Arrival::Nothing)),
        }
    }
}

impl Tally {
    fn report(&mut self, us: &Persona, took: Duration) {
        self.waits.sort();
        let wait = |percent: usize| self.waits[(self.waits.len() - 1) * percent / 100].as_micros();
        let mut fields = json!({
            "connections": self.links.len(),
            "rejected": self.rejects.values().sum::<u32>(),
            "seconds": took.as_secs_f64(),
            "per_second": self.links.len() as f64 / took.as_secs_f64(),
            "p50_us": wait(50),
            "p99_us": wait(99),
        });

        for (why, count) in &self.rejects {
            fields[format!("rejected_{why}")] = json!(count);
        }
        us.report("up", fields);
    }
}
