// SPDX-License-Identifier: GPL-2.0

//! Running threads in every order, and the plug of a connection.

#[allow(dead_code, reason = "no message arrives here")]
#[path = "../../model/src/traffic/parts.rs"]
mod parts;

use loom::{sync::Mutex, thread};
use o2ib_proto::{
    engine::{Config, Engine, PostParams, SendRoom, TxOp},
    peer::Role,
    replies::PendingReplies,
    wire::Version,
};
use parts::{header, Packet, Queue, Time, Transfer, Tx};
use std::sync::Arc;

/// Runs `test` in every order that has at most so many `preemptions`.
pub fn interleave(preemptions: usize, test: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();

    model.preemption_bound.get_or_insert(preemptions);
    model.check(test);
}

/// Runs `main`, and each of the `others` on a thread of its own.
pub fn at_once<T: 'static>(shared: &Arc<T>, main: fn(&T), others: [fn(&T); 2]) {
    let threads = others.map(|other| {
        let shared = shared.clone();
        thread::spawn(move || other(&shared))
    });

    main(shared);
    for other in threads {
        other.join().unwrap();
    }
}

/// A connection's data path has one lock, around its engine.
struct Conn(Mutex<Engine<Tx, Packet>>);

impl Conn {
    fn new() -> Self {
        let config = Config {
            role: Role::Passive,
            header: header(Version::V2),
            depth: 8,
            high_water: 4,
            max_sends: 8,
            active_sends_first: false,
            remote_invalidation: true,
            local_invalidation: true,
            eager: Default::default(),
            invalidation_overtakes: false,
        };
        let replies = PendingReplies::new(Vec::new(), 0);
        let mut engine = Engine::new(config.header, config.depth, Queue::default(), replies);

        engine.established(&config, Time::Now);
        Self(Mutex::new(engine))
    }

    /// Tells the engine of an event, and takes what it posts. Returns how many messages that is.
    fn update(&self, event: impl FnOnce(&mut Engine<Tx, Packet>)) -> usize {
        let engine = &mut *self.0.lock().unwrap();
        let room = SendRoom {
            free: 8,
            capacity: 8,
        };
        let params = PostParams {
            bundle: false,
            checksum: None,
        };

        event(engine);
        std::iter::from_fn(|| engine.next_post(room, params, |_| 1).unwrap()).count()
    }

    fn send(&self) -> usize {
        self.update(|engine| {
            engine
                .submit(Tx::new(TxOp::Immediate, Transfer::default()))
                .unwrap()
        })
    }

    /// A batch of completions, from which the upper layer sends.
    fn poll(&self) {
        self.0.lock().unwrap().plug();
        assert!(self.send() == 0, "a second consumer");
        self.update(Engine::unplug);
    }
}

#[test]
fn what_is_queued_under_a_plug_gets_posted() {
    interleave(3, || {
        let conn = Arc::new(Conn::new());

        at_once(&conn, |conn| _ = conn.send(), [Conn::poll; 2]);
        assert_eq!(conn.0.lock().unwrap().credits().sends(), 3);
    });
}
