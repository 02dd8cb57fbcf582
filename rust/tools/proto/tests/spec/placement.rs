// SPDX-License-Identifier: GPL-2.0

//! Which CPUs poll, and where connections go.

use o2ib_proto::placement::{place, polling_cpus, CqLoad, Placement};

const CPUS: [u32; 12] = [4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

fn placed(cpus: &[u32], cqs: &[(u32, u32)], made: usize) -> Placement {
    let loads = cqs.iter().map(|&(taken, free)| CqLoad { taken, free });

    place(cpus, loads, made, 100)
}

fn new(cpu: u32, is_overflow: bool) -> Placement {
    Placement::New {
        cpu: Some(cpu),
        is_overflow,
    }
}

#[test]
fn half_the_cpus_poll_but_two_to_four() {
    for (cpus, pollers) in [(0, 0), (1, 1), (2, 2), (5, 2), (6, 3), (12, 4)] {
        assert_eq!(polling_cpus(&CPUS[..cpus], 0), &CPUS[..pollers]);
    }
    assert_eq!(polling_cpus(&CPUS, -1).len(), 4);
}

#[test]
fn nscheds_gives_their_number_as_far_as_there_are_cpus() {
    assert_eq!(polling_cpus(&CPUS, 1), [4]);
    assert_eq!(polling_cpus(&CPUS, 7).len(), 7);
    assert_eq!(polling_cpus(&CPUS, i32::MAX), CPUS);
}

#[test]
fn each_polling_cpu_gets_a_queue_before_any_is_shared() {
    assert_eq!(placed(&[4, 5], &[], 0), new(4, false));
    assert_eq!(placed(&[4, 5], &[(100, 900)], 1), new(5, false));
    assert_eq!(placed(&[4, 5], &[(0, 1000)], 1), Placement::Existing(0));
}

#[test]
fn then_the_emptiest_is_shared_until_all_are_full() {
    let cpus = [4, 5];

    assert_eq!(
        placed(&cpus, &[(900, 100), (901, 99)], 2),
        Placement::Existing(0)
    );
    assert_eq!(
        placed(&cpus, &[(200, 800), (100, 900)], 2),
        Placement::Existing(1)
    );
    assert_eq!(placed(&cpus, &[(901, 99); 2], 2), new(4, true));
    assert_eq!(placed(&cpus, &[(901, 99); 3], 3), new(5, true));
}

#[test]
fn a_partition_without_cpus_polls_anywhere() {
    assert!(matches!(
        placed(&[], &[], 7),
        Placement::New { cpu: None, .. }
    ));
}
