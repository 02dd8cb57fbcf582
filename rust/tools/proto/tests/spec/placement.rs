// SPDX-License-Identifier: GPL-2.0

//! Which CPUs poll, on machines far larger than the lab's.

use o2ib_proto::placement::{Cpu, CqLoad, Partition, Placement};
use proptest::prelude::*;

const ENTRIES: u32 = 100;
const CQ_ENTRIES: u32 = 1000;

/// Rails on a machine whose CPUs are divided evenly among its partitions and its NUMA nodes.
struct Machine {
    conns: Vec<u32>,
    online: Vec<bool>,
    nodes: usize,
    partitions: usize,
    nscheds: i32,
    /// By rail, and then by partition.
    cqs: Vec<Vec<Vec<CqLoad>>>,
}

impl Machine {
    fn new(cpus: usize, nodes: usize, partitions: usize, rails: usize) -> Self {
        Self {
            conns: vec![0; cpus],
            online: vec![true; cpus],
            nodes,
            partitions,
            nscheds: 0,
            cqs: vec![vec![Vec::new(); partitions]; rails],
        }
    }

    /// The adapters take turns on the NUMA nodes.
    fn ask<T>(&self, rail: usize, partition: usize, question: impl Fn(Partition<'_>) -> T) -> T {
        let count = self.conns.len();
        let cpus: Vec<_> = (0..count)
            .filter(|&id| self.online[id] && id * self.partitions / count == partition)
            .map(|id| Cpu {
                id: id as u32,
                conns: self.conns[id],
                is_remote: id * self.nodes / count != rail % self.nodes,
            })
            .collect();

        question(Partition {
            cpus: &cpus,
            cqs: &self.cqs[rail][partition],
            nscheds: self.nscheds,
        })
    }

    fn connect(&mut self, rail: usize, partition: usize) -> Placement {
        let placement = self.ask(rail, partition, |it| it.place(ENTRIES));
        let cqs = &mut self.cqs[rail][partition];
        let index = match placement {
            Placement::Existing(index) => index,
            Placement::New { cpu, .. } => {
                cqs.push(CqLoad {
                    cpu,
                    conns: 0,
                    free: CQ_ENTRIES,
                });
                cqs.len() - 1
            }
        };
        let cq = &mut cqs[index];
        let cpu = cq.cpu.unwrap() as usize;

        assert_eq!(cpu * self.partitions / self.conns.len(), partition);
        (cq.conns, cq.free) = (cq.conns + 1, cq.free - ENTRIES);
        self.conns[cpu] += 1;
        placement
    }

    /// Closes the connections of some queues, and trims those.
    fn trim(&mut self, unwanted: impl Fn(u32) -> bool) {
        for cqs in self.cqs.iter_mut().flatten() {
            cqs.retain(|cq| !unwanted(cq.cpu.unwrap()));
        }
        for (cpu, conns) in (0..).zip(&mut self.conns) {
            *conns *= u32::from(!unwanted(cpu));
        }
    }

    /// Moves queues until none wants to. Returns how many moves that took.
    fn rebalance(&mut self) -> usize {
        let mut moves = 0;

        loop {
            let before = moves;

            for rail in 0..self.cqs.len() {
                for partition in 0..self.partitions {
                    for index in 0..self.cqs[rail][partition].len() {
                        if let Some(to) = self.ask(rail, partition, |it| it.better_cpu(index)) {
                            let cq = &mut self.cqs[rail][partition][index];

                            self.conns[cq.cpu.replace(to).unwrap() as usize] -= cq.conns;
                            self.conns[to as usize] += cq.conns;
                            moves += 1;
                        }
                    }
                }
            }
            assert!(moves < 10_000, "queues move back and forth");
            if moves == before {
                return moves;
            }
        }
    }

    fn polling_cpus(&self) -> Vec<usize> {
        (0..self.conns.len())
            .filter(|&cpu| self.conns[cpu] > 0)
            .collect()
    }

    #[track_caller]
    fn assert_fair(&self) {
        let online = self.online.iter().filter(|&&online| online).count() as u32;
        let share = self.conns.iter().sum::<u32>().div_ceil(online);

        assert!(
            self.conns.iter().all(|&conns| conns <= 2 * share),
            "{:?}",
            self.conns
        );
    }
}

#[test]
fn eight_rails_spread_over_two_partitions_of_128_cpus() {
    for nodes in [1, 2, 4] {
        let mut machine = Machine::new(128, nodes, 2, 8);

        for peer in 0..500 {
            (0..8).for_each(|rail| _ = machine.connect(rail, peer % 2));
            machine.assert_fair();
        }
        assert_eq!(machine.polling_cpus().len(), 128);

        machine.trim(|cpu| cpu % 4 != 0);
        machine.rebalance();
        machine.assert_fair();
        for peer in 0..2000 {
            machine.connect(peer / 250, peer % 2);
        }
        machine.assert_fair();
    }
}

#[test]
fn rails_that_take_turns_do_not_each_make_a_queue_on_every_cpu() {
    let mut machine = Machine::new(64, 1, 1, 8);

    for peer in 0..640 {
        machine.connect(peer % 8, 0);
    }
    assert!(machine.cqs.iter().all(|rail| rail[0].len() == 8));
}

#[test]
fn the_adapters_node_comes_first_and_then_gets_two_thirds() {
    let mut machine = Machine::new(4, 2, 1, 2);

    (0..2).for_each(|_| _ = machine.connect(1, 0));
    assert_eq!(machine.polling_cpus(), [2, 3]);
    (2..60).for_each(|_| _ = machine.connect(1, 0));
    assert_eq!(machine.conns, [10, 10, 20, 20]);
    assert_eq!(machine.rebalance(), 0);
}

#[test]
fn a_full_queue_is_followed_by_a_larger_one_on_the_same_cpu() {
    let mut machine = Machine::new(2, 1, 1, 1);
    let new = |cpu, is_overflow| Placement::New {
        cpu: Some(cpu),
        is_overflow,
    };
    let placements: Vec<_> = (0..22).map(|_| machine.connect(0, 0)).collect();

    assert_eq!(
        placements[..3],
        [new(0, false), new(1, false), Placement::Existing(0)]
    );
    assert_eq!(placements[20..], [new(0, true), new(1, true)]);
}

#[test]
fn nscheds_limits_the_cpus_of_each_rail() {
    for (nscheds, expected) in [(1, 2), (3, 6), (i32::MAX, 8), (-1, 8)] {
        let mut machine = Machine {
            nscheds,
            ..Machine::new(8, 1, 1, 2)
        };

        (0..200).for_each(|peer| _ = machine.connect(peer % 2, 0));
        machine.rebalance();
        assert_eq!(machine.polling_cpus().len(), expected);
    }
}

#[test]
fn queues_leave_a_cpu_that_goes_offline_and_return_to_it() {
    let mut machine = Machine::new(4, 1, 1, 1);

    (0..40).for_each(|_| _ = machine.connect(0, 0));
    machine.online[1] = false;
    assert_eq!(machine.rebalance(), 1);
    assert_eq!(machine.conns, [20, 0, 10, 10]);
    machine.online[1] = true;
    assert_eq!(machine.rebalance(), 1);
    assert_eq!(machine.conns, [10; 4]);
}

#[test]
fn a_partition_without_cpus_polls_anywhere() {
    let nowhere = [CqLoad {
        cpu: None,
        conns: 1,
        free: ENTRIES,
    }];
    let with = |cqs| Partition {
        cpus: &[],
        cqs,
        nscheds: 0,
    };

    assert!(matches!(
        with(&[]).place(ENTRIES),
        Placement::New { cpu: None, .. }
    ));
    assert_eq!(with(&nowhere).place(ENTRIES), Placement::Existing(0));
    assert_eq!(with(&nowhere).better_cpu(0), None);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..crate::common::seeded() })]

    #[test]
    fn the_order_of_the_rails_does_not_matter(rails in prop::collection::vec(0..8usize, 1..400)) {
        let mut machine = Machine::new(128, 2, 2, 8);

        for rail in rails {
            machine.connect(rail, 0);
            machine.connect(rail, 1);
            machine.assert_fair();
        }
        machine.rebalance();
        machine.assert_fair();
    }
}
