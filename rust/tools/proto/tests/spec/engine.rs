// SPDX-License-Identifier: GPL-2.0

//! A connection's engine, in what the model checker leaves out: deadlines, failures, and a peer that
//! breaks the rules.

#[path = "../../../model/src/traffic/parts.rs"]
mod parts;

use o2ib_proto::{
    credits::Release,
    eager::Terms,
    engine::{Arrival, Config, Engine, PostParams, SendRoom, TxOp, INCONSISTENT},
    health::{Cause, Outcome, Stage, Violation},
    peer::Role,
    replies::{slots, PendingReplies, Slot},
    wire::{Completion, Cookie, Flags, Kind, Notice, Version},
};
use parts::{header, Packet, Queue, Time::*, Transfer, Tx, PARTS};

type Conn = Engine<Tx, Packet>;

const DEPTH: u16 = 3;
const PARAMS: PostParams = PostParams {
    bundle: true,
    checksum: None,
};
const SMALL: Transfer = Transfer {
    len: 8192,
    writes: 1,
};
const OURS: Notice = Notice {
    flags: Flags(0b10_0011),
    bundle_size: Some(4096),
    eager: None,
};

fn config(role: Role, iwarp: bool) -> Config {
    Config {
        role,
        header: header(Version::V2),
        depth: DEPTH,
        high_water: 2,
        max_sends: 8,
        active_sends_first: iwarp,
        remote_invalidation: true,
        local_invalidation: true,
        eager: Terms::default(),
        invalidation_overtakes: iwarp,
    }
}

fn engine(role: Role, iwarp: bool) -> Conn {
    established(config(role, iwarp))
}

fn established(config: Config) -> Conn {
    let noops = Queue(vec![Tx::new(TxOp::Noop, Transfer::default()); 2].into());
    let replies = PendingReplies::new(vec![Slot::default(); slots(DEPTH)], 0);
    let mut engine = Engine::new(config.header, DEPTH, noops, replies);

    assert_eq!(engine.last_heard(), None);
    engine.established(&config, Now);
    engine
}

/// An engine whose peer has no extensions.
fn plain() -> Conn {
    engine(Role::Passive, false)
}

/// An engine that has agreed on all extensions with its peer.
fn extended(iwarp: bool) -> Conn {
    agree(engine(Role::Passive, iwarp))
}

fn agree(mut engine: Conn) -> Conn {
    assert!(matches!(
        receive(&mut engine, notice(OURS)),
        Ok(Arrival::Notice(_))
    ));
    flush(&mut engine);
    engine
}

fn packet(kind: Kind) -> Packet {
    Packet {
        kind,
        credits: 0,
        notice: None,
        cookie: Cookie::default(),
        end: Completion {
            cookie: Cookie::default(),
            status: 0,
        },
        invalidates: false,
        parts: 0,
    }
}

fn notice(notice: Notice) -> Packet {
    Packet {
        notice: Some(notice),
        ..packet(Kind::Noop)
    }
}

fn answer(kind: Kind, request: &Tx, status: i32) -> Packet {
    let cookie = request.packet.unwrap().cookie;

    Packet {
        end: Completion { cookie, status },
        ..packet(kind)
    }
}

fn receive(engine: &mut Conn, packet: Packet) -> Result<Arrival<Packet>, Violation> {
    engine.received(packet, Now, |kind, _| assert_eq!(kind, packet.kind))
}

fn submit(engine: &mut Conn, op: TxOp) {
    let transfer = match op {
        TxOp::Immediate => Transfer::default(),
        _ => SMALL,
    };

    engine.submit(Tx::new(op, transfer)).unwrap();
}

fn next(engine: &mut Conn, free: u32) -> Option<Tx> {
    let room = SendRoom { free, capacity: 8 };
    let mut tx = engine
        .next_post(room, PARAMS, |tx| tx.preamble() + 1)
        .unwrap()?;

    tx.key_is_live = matches!(tx.state.op, TxOp::GetReq | TxOp::PutAck(_));
    Some(tx)
}

/// Posts and completes all that it may. Returns those tx as they were posted.
fn flush(engine: &mut Conn) -> Vec<Tx> {
    let posted: Vec<_> = std::iter::from_fn(|| next(engine, 8)).collect();

    for tx in &posted {
        engine
            .sent(tx.clone(), || Now, |_| panic!("no answer has come"))
            .unwrap();
    }
    posted
}

fn kinds(posted: &[Tx]) -> Vec<&str> {
    posted.iter().map(|tx| tx.state.op.name()).collect()
}

fn statuses(done: Queue) -> Vec<Outcome> {
    done.0.into_iter().map(|tx| tx.state.status).collect()
}

#[test]
fn only_the_active_side_offers_its_features() {
    let posted = flush(&mut engine(Role::Active, false));

    assert_eq!(posted[0].packet.unwrap().notice, Some(OURS));
    assert_eq!(flush(&mut plain()), []);
}

#[test]
fn nothing_is_posted_under_a_plug() {
    let mut engine = plain();

    engine.plug();
    engine.plug();
    submit(&mut engine, TxOp::Immediate);
    engine.unplug();
    assert_eq!((next(&mut engine, 8), engine.queued()), (None, 1));
    engine.unplug();
    assert_eq!(kinds(&flush(&mut engine)), ["IMMEDIATE"]);
    assert_eq!(statuses(engine.take_done()), [Ok(0)]);
}

#[test]
fn a_request_without_a_credit_stalls_until_one_returns() {
    let mut engine = plain();

    (0..=DEPTH).for_each(|_| submit(&mut engine, TxOp::Immediate));
    assert_eq!(flush(&mut engine).len(), engine.depth().into());
    assert!(engine.is_stalled());

    let noop = Packet {
        credits: 1,
        ..packet(Kind::Noop)
    };
    assert!(matches!(receive(&mut engine, noop), Ok(Arrival::Repost(_))));
    assert_eq!((flush(&mut engine).len(), engine.is_stalled()), (1, false));
}

#[test]
fn small_messages_gather_when_they_are_told_to_and_a_large_one_does_not_wait() {
    let mut engine = extended(false);

    submit(&mut engine, TxOp::Immediate);
    next(&mut engine, 8).expect("a lone message never waits");
    engine.doorbell(Now);
    engine.gather();
    submit(&mut engine, TxOp::Immediate);
    submit(&mut engine, TxOp::GetReq);
    assert_eq!(next(&mut engine, 8), None);

    let mut with_large = engine.clone();
    let large = Transfer {
        len: 1 << 20,
        ..SMALL
    };
    with_large.submit(Tx::new(TxOp::PutReq, large)).unwrap();
    assert!(with_large.may_post());

    // The first send has not completed.
    engine.stop_gathering();
    assert_eq!(
        next(&mut engine.clone(), 2).unwrap().bundled,
        [],
        "its registration has no room"
    );
    assert_eq!(kinds(&next(&mut engine, 8).unwrap().bundled), ["GET_REQ"]);
}

/// An engine that has agreed on eager transfers of up to `size` bytes.
fn eager(size: u32, parts_are_free: bool) -> Conn {
    let terms = |size| Terms {
        size,
        parts_are_free,
    };
    let mut engine = established(Config {
        eager: terms(size),
        ..config(Role::Passive, false)
    });
    let theirs = Notice {
        eager: Some(terms(16384)),
        ..OURS
    };

    assert_eq!(engine.eager_size(), 0);
    assert!(receive(&mut engine, notice(theirs)).is_ok());
    let ours = flush(&mut engine)[0].packet.unwrap().notice.unwrap();
    assert_eq!(ours.eager, (size > 0).then_some(terms(size)));
    assert_eq!(engine.eager_size(), size as usize);
    engine
}

fn with_cookie(kind: Kind, cookie: u8) -> Packet {
    Packet {
        cookie: Cookie([cookie; 8]),
        ..packet(kind)
    }
}

#[test]
fn a_transfer_goes_by_rdma_if_it_is_too_large_or_its_parts_cannot_be_paid_for() {
    for (size, free, ahead, expected, credits) in [
        (8192, true, 1, "EAGER", 1),
        (8192, false, 0, "EAGER", 0),
        (8192, false, 1, "PUT_REQ", 1),
        (8191, true, 0, "PUT_REQ", 2),
        (0, true, 0, "PUT_REQ", 2),
    ] {
        let mut engine = eager(size, free);

        (0..ahead).for_each(|_| submit(&mut engine, TxOp::Immediate));
        engine.submit(Tx::eager(TxOp::Immediate)).unwrap();
        let head = next(&mut engine, 8).unwrap();

        assert_eq!(head.bundled.last().unwrap_or(&head).state.name(), expected);
        assert_eq!(engine.credits().credits(), credits);
    }
}

#[test]
fn an_eager_request_ends_with_what_was_taken_or_goes_on_by_rdma() {
    let mut engine = eager(8192, true);

    engine.submit(Tx::eager(TxOp::PutReq)).unwrap();
    let request = flush(&mut engine).remove(0);
    assert_eq!(request.state.name(), "EAGER_REQ");
    let after = |kind, status| {
        let mut engine = engine.clone();

        receive(&mut engine, answer(kind, &request, status)).map(|_| engine)
    };

    assert_eq!(
        statuses(after(Kind::PutNak, 5).unwrap().take_done()),
        [Ok(5)]
    );
    assert_eq!(
        after(Kind::PutNak, 8193).err(),
        Some(Violation::Length(Kind::EagerReq, 8193))
    );
    let done = flush(&mut after(Kind::PutAck, 0).unwrap()).remove(0);
    assert_eq!((done.state.name(), done.state.parts), ("PUT_DONE", 0));
}

#[test]
fn a_request_finds_its_parts_behind_those_of_another() {
    let mut engine = eager(8192, true);

    for cookie in [1, 1, 2, 2] {
        assert!(matches!(
            receive(&mut engine, with_cookie(Kind::Part, cookie)),
            Ok(Arrival::Kept)
        ));
    }
    for cookie in [2, 1] {
        let arrival = receive(&mut engine, with_cookie(Kind::Eager, cookie));

        assert!(matches!(arrival, Ok(Arrival::Deliver(rx, _, 8192)) if rx.parts == PARTS));
    }
}

#[test]
fn parts_whose_request_never_comes_time_out_whatever_passes_them() {
    let mut engine = eager(8192, true);
    let arrive = |engine: &mut Conn, kind, cookie, now| {
        assert!(engine
            .received(with_cookie(kind, cookie), now, |_, _| ())
            .is_ok());
    };

    (0..PARTS).for_each(|_| arrive(&mut engine, Kind::Part, 1, Now));
    (0..PARTS).for_each(|_| arrive(&mut engine, Kind::Part, 2, Later));
    let mut in_order = engine.clone();

    arrive(&mut engine, Kind::Eager, 2, Later);
    assert_eq!(engine.oldest(None), Some((Now, Stage::Answer)));
    arrive(&mut in_order, Kind::Eager, 1, Later);
    assert_eq!(in_order.oldest(None), Some((Later, Stage::Answer)));
    arrive(&mut in_order, Kind::Eager, 2, Later);
    assert_eq!(in_order.oldest(None), None);
}

#[test]
fn eager_transfers_beyond_our_terms_are_violations() {
    let first_error = |mut engine: Conn, parts, last: Option<Kind>| {
        let kinds = std::iter::repeat_n(Kind::Part, parts).chain(last);

        kinds
            .map(packet)
            .find_map(|it| receive(&mut engine, it).err())
    };
    let (request, refused) = (Some(Kind::Eager), Some(Violation::Eager(Kind::Eager)));

    assert_eq!(
        first_error(plain(), 1, None),
        Some(Violation::Eager(Kind::Part))
    );
    assert_eq!(first_error(eager(8191, true), 2, request), refused);
    assert_eq!(first_error(eager(8192, true), 1, request), refused);
    for (free, most) in [(true, 4 * DEPTH), (false, DEPTH)] {
        let errors =
            [most, most + 1].map(|count| first_error(eager(8192, free), count.into(), None));

        assert_eq!(errors, [None, Some(Violation::Overdraft)]);
    }
}

#[test]
fn only_the_writes_of_a_large_transfer_are_always_signalled() {
    use o2ib_proto::engine::Tx as _;

    let done = TxOp::End(Kind::GetDone, packet(Kind::GetDone).end);
    let is_signalled = |op, len| Tx::new(op, Transfer { len, ..SMALL }).is_signalled();

    assert!(is_signalled(done, 1 << 20));
    assert!(!is_signalled(done, 4096) && !is_signalled(TxOp::GetReq, 1 << 20));
}

#[test]
fn remote_invalidation_can_be_declined_in_both_directions() {
    for remote_invalidation in [true, false] {
        let mut engine = established(Config {
            remote_invalidation,
            ..config(Role::Passive, false)
        });

        assert!(receive(&mut engine, notice(OURS)).is_ok());
        let flags = flush(&mut engine)[0].packet.unwrap().notice.unwrap().flags;

        assert!(flags.contains(Flags::BUNDLES));
        assert_eq!(
            flags.contains(Flags::REMOTE_INVALIDATE),
            remote_invalidation
        );
        assert_eq!(engine.invalidates(), remote_invalidation);
    }
}

#[test]
fn a_bundle_is_no_larger_than_the_peer_takes() {
    // An empty IMMEDIATE has 120 bytes.
    for (bundle_size, bundled) in [(None, 2), (Some(u32::MAX), 2), (Some(359), 1), (Some(0), 0)] {
        let mut engine = plain();

        assert!(receive(
            &mut engine,
            notice(Notice {
                bundle_size,
                ..OURS
            })
        )
        .is_ok());
        flush(&mut engine);
        (0..3).for_each(|_| submit(&mut engine, TxOp::Immediate));
        assert_eq!(next(&mut engine, 8).unwrap().bundled.len(), bundled);
    }
}

#[test]
fn a_long_transfer_goes_in_parts_of_at_least_half_the_queue() {
    let mut engine = plain();
    let done = TxOp::End(Kind::GetDone, packet(Kind::GetDone).end);

    engine
        .submit(Tx::new(
            done,
            Transfer {
                writes: 10,
                ..SMALL
            },
        ))
        .unwrap();
    assert_eq!(next(&mut engine, 3), None);

    let mut part = next(&mut engine, 4).unwrap();
    assert_eq!(part.state.packed, None);
    part.transfer.writes -= 4;
    engine.sent(part, || Now, |_| ()).unwrap();
    assert!(next(&mut engine, 7).unwrap().state.packed.is_some());
}

#[test]
fn a_put_ack_turns_the_request_into_a_put_done() {
    let mut engine = plain();

    submit(&mut engine, TxOp::PutReq);
    let request = flush(&mut engine).remove(0);
    assert_eq!(engine.awaiting(), 1);
    assert!(matches!(
        receive(&mut engine, answer(Kind::PutAck, &request, 0)),
        Ok(Arrival::Repost(_))
    ));
    assert_eq!(kinds(&flush(&mut engine)), ["PUT_DONE"]);
    assert_eq!(engine.credits().reserved(), DEPTH);
}

#[test]
fn a_sink_is_done_only_once_its_key_is_dead() {
    // On iWARP an invalidation that overtakes the completion proves nothing.
    for (iwarp, invalidates, posts) in [
        (false, true, &[][..]),
        (false, false, &["LOCAL_INV"]),
        (true, true, &["LOCAL_INV"]),
    ] {
        let mut engine = extended(iwarp);
        let mut reposted = false;

        assert!(matches!(
            receive(&mut engine, packet(Kind::PutReq)),
            Ok(Arrival::Deliver(..))
        ));
        engine.released(Release::Accepted);
        submit(&mut engine, TxOp::PutAck(Cookie::default()));

        let ack = next(&mut engine, 8).unwrap();
        let done = Packet {
            invalidates,
            ..answer(Kind::PutDone, &ack, 8192)
        };
        assert!(matches!(receive(&mut engine, done), Ok(Arrival::Kept)));
        engine.sent(ack, || Now, |_| reposted = true).unwrap();
        assert_eq!(engine.clone().take_done().0.is_empty(), !posts.is_empty());
        assert_eq!(kinds(&flush(&mut engine)), posts);
        assert_eq!(
            (statuses(engine.take_done()), reposted),
            (vec![Ok(8192)], true)
        );
    }
}

#[test]
fn a_wrong_answer_is_a_violation_and_loses_no_message() {
    let mut engine = plain();

    submit(&mut engine, TxOp::GetReq);
    let request = flush(&mut engine).remove(0);
    let stray = receive(&mut engine, packet(Kind::GetDone));
    assert_eq!(stray.err(), Some(Violation::Cookie(Kind::GetDone)));

    let violation = Violation::Length(Kind::GetDone, 8193);
    let failure = Cause::Protocol(violation).failure(Stage::Answer);
    let too_long = receive(&mut engine, answer(Kind::GetDone, &request, 8193));
    assert_eq!(too_long.err(), Some(violation));
    assert_eq!(statuses(engine.take_done()), [Err(failure)]);

    assert_eq!(engine.sent(request, || Now, |_| ()), Err(INCONSISTENT));
    assert_eq!(engine.take_done().0.len(), 1);
}

#[test]
fn answers_cannot_pile_up() {
    let mut engine = plain();
    let nak = Tx::new(TxOp::End(Kind::PutNak, packet(Kind::PutNak).end), SMALL);

    (0..2 * DEPTH).for_each(|_| engine.submit(nak.clone()).unwrap());
    assert_eq!(
        engine.submit(nak),
        Err(Cause::Protocol(Violation::Overdraft))
    );
    assert_eq!(
        engine.close(Cause::Shutdown).0.len(),
        2 * usize::from(DEPTH) + 1
    );
}

#[test]
fn a_tx_that_cannot_be_packed_comes_back() {
    let mut engine = plain();
    let room = SendRoom {
        free: 8,
        capacity: 8,
    };

    submit(&mut engine, TxOp::Idle);
    assert_eq!(engine.next_post(room, PARAMS, |_| 1), Err(INCONSISTENT));
    assert_eq!(
        statuses(engine.take_done()),
        [Err(INCONSISTENT.failure(Stage::Queued))]
    );
}

#[test]
fn a_close_tells_how_far_each_message_came() {
    let (mut engine, cause) = (plain(), Cause::PeerClosed);

    submit(&mut engine, TxOp::GetReq);
    submit(&mut engine, TxOp::PutReq);
    let put = flush(&mut engine).remove(1);
    assert!(receive(&mut engine, answer(Kind::PutAck, &put, 0)).is_ok());
    submit(&mut engine, TxOp::Immediate);
    submit(&mut engine, TxOp::Invalidate);
    engine.failed(Tx::new(TxOp::Noop, SMALL), cause, Stage::Flushed);

    let [awaiting, unsent, sent] =
        [Stage::Answer, Stage::Queued, Stage::Sending].map(|stage| Err(cause.failure(stage)));
    assert_eq!(
        statuses(engine.close(cause)),
        [awaiting, Ok(0), sent, unsent]
    );
}

#[test]
fn a_timeout_names_where_the_message_waited() {
    let mut engine = plain();
    let late = |engine: &Conn, posted| engine.check_deadlines(Later, 50, posted);

    assert_eq!(late(&engine, None), Ok(None));
    assert_eq!(
        late(&engine, Some(Now)),
        Err(Cause::Timeout(Stage::Sending, 50))
    );
    submit(&mut engine, TxOp::GetReq);
    assert_eq!(engine.check_deadlines(Now, 50, None), Ok(Some(Later)));
    assert_eq!(late(&engine, None), Err(Cause::Timeout(Stage::Queued, 50)));
    flush(&mut engine);
    assert_eq!(late(&engine, None), Err(Cause::Timeout(Stage::Answer, 50)));
}

#[test]
fn a_keepalive_is_sent_when_it_is_due() {
    let mut engine = plain();

    assert_eq!(engine.run_timers(Later, None), None);
    assert_eq!(engine.run_timers(Now, Some(1000)), Some(Later));
    assert_eq!(flush(&mut engine), []);
    engine.run_timers(Later, Some(1000));
    assert_eq!(kinds(&flush(&mut engine)), ["NOOP"]);
}

#[test]
fn on_iwarp_the_active_side_sends_first() {
    let (mut active, mut passive) = (engine(Role::Active, true), engine(Role::Passive, true));

    submit(&mut passive, TxOp::Immediate);
    assert_eq!(
        (flush(&mut passive), passive.run_timers(Now, None)),
        (vec![], Some(Later))
    );
    passive.run_timers(Later, None);
    assert_eq!(kinds(&flush(&mut passive)), ["IMMEDIATE"]);

    flush(&mut active);
    active.run_timers(Later, None);
    assert_eq!(kinds(&flush(&mut active)), ["NOOP"], "it has heard nothing");
}

#[test]
fn a_connection_to_c_is_renewed_only_after_silence() {
    let mut engine = plain();

    assert_eq!(engine.should_unlink(Now, 50, true, true), Ok(false));
    assert_eq!(engine.should_unlink(Later, 50, true, false), Ok(false));
    assert_eq!(engine.should_unlink(Later, 50, false, true), Ok(false));
    assert_eq!(engine.should_unlink(Later, 50, true, true), Ok(true));
    assert_eq!(
        [false, true].map(|idle| engine.drain(Later, idle)),
        [false, true]
    );
}

#[test]
fn draining_has_a_deadline() {
    let mut engine = extended(false);

    assert_eq!(engine.should_unlink(Now, 50, true, true), Ok(true));
    assert!(!engine.drain(Now, true));
    assert!(flush(&mut engine)[0]
        .packet
        .unwrap()
        .notice
        .unwrap()
        .flags
        .contains(Flags::DRAINED));
    assert_eq!(
        engine.should_unlink(Later, 50, true, true),
        Err(Cause::Undrained(50))
    );
}
