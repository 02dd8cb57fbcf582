// SPDX-License-Identifier: GPL-2.0

//! One end of an established connection.

use o2ib_proto::{
    credits::{CreditState, Queued, Release, Source},
    replies::{slots, Match, PendingReplies, Slot},
    wire::{Cookie, Kind},
};
use std::collections::VecDeque;

/// A message, without its data.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Packet {
    pub kind: Kind,
    pub credits: u8,
    /// The exchange that it opens.
    opens: Option<Cookie>,
    /// The exchange that it answers.
    answers: Option<Cookie>,
}

/// Why a connection would have closed.
pub type Broken = &'static str;

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Side {
    pub flow: CreditState,
    pub replies: PendingReplies<Vec<Slot<(), Packet>>>,
    /// How many messages the upper layer has sent.
    pub submitted: usize,
    /// PUT_REQs and GET_REQs that lack room for their answers.
    pub unreserved: VecDeque<Kind>,
    pub requests: VecDeque<Kind>,
    pub answers: VecDeque<(Kind, Option<Cookie>)>,
    /// Sends that are posted, and the exchanges that they open.
    pub uncompleted: VecDeque<(Kind, Option<Cookie>)>,
    /// What the peer has posted and this side has not seen. Each needs a buffer.
    pub inbox: VecDeque<Packet>,
    /// Requests that the upper layer has been told of and has not received.
    pub held: Vec<(Kind, Option<Cookie>)>,
    /// Answers that came before their request's send completed. They keep their buffers.
    pub early: u16,
}

impl Side {
    pub fn new(flow: CreditState) -> Self {
        Self {
            replies: PendingReplies::new(vec![Slot::default(); slots(flow.credits())], 0),
            flow,
            submitted: 0,
            unreserved: VecDeque::new(),
            requests: VecDeque::new(),
            answers: VecDeque::new(),
            uncompleted: VecDeque::new(),
            inbox: VecDeque::new(),
            held: Vec::new(),
            early: 0,
        }
    }

    /// Whether a message is queued, or awaits its answer.
    pub fn has_work(&self) -> bool {
        self.unreserved.len() + self.requests.len() + self.answers.len() > 0
            || self.replies.count() > 0
    }

    /// How many messages in the inbox are of the `kinds`.
    pub fn arriving(&self, kinds: &[Kind]) -> usize {
        let packets = self.inbox.iter();

        packets
            .filter(|packet| kinds.contains(&packet.kind))
            .count()
    }

    pub fn submit(&mut self, kind: Kind) {
        self.submitted += 1;
        match kind {
            Kind::Immediate => self.requests.push_back(kind),
            _ => self.unreserved.push_back(kind),
        }
        self.reserve();
    }

    fn reserve(&mut self) {
        while !self.unreserved.is_empty() && self.flow.reserve() {
            self.requests.extend(self.unreserved.pop_front());
        }
    }

    pub fn next(&self) -> Option<Source> {
        self.flow.next(Queued {
            answers: !self.answers.is_empty(),
            requests: !self.requests.is_empty(),
        })
    }

    pub fn post(&mut self, source: Source) -> Result<Packet, Broken> {
        let (kind, answers) = match source {
            Source::Answer => self.answers.pop_front(),
            Source::Request => self.requests.pop_front().map(|kind| (kind, None)),
            Source::Noop => Some((Kind::Noop, None)),
        }
        .ok_or("an empty queue was chosen")?;
        let opens = matches!(kind, Kind::PutReq | Kind::PutAck | Kind::GetReq)
            .then(|| self.replies.open(kind).ok_or("no slot for an exchange"))
            .transpose()?;

        self.uncompleted.push_back((kind, opens));
        Ok(Packet {
            kind,
            credits: self.flow.post(source),
            opens,
            answers,
        })
    }

    pub fn complete(&mut self) -> Result<(), Broken> {
        let (kind, opens) = self.uncompleted.pop_front().ok_or("nothing is posted")?;

        self.flow.sent(kind);
        match opens.map(|cookie| self.replies.sent(cookie, ())) {
            None | Some(Match::Kept) => {}
            Some(Match::Joined((), answer)) => {
                self.early -= 1;
                self.finish(answer);
            }
            Some(Match::Unmatched(())) => return Err("a completion matches no exchange"),
        }
        Ok(())
    }

    pub fn receive(&mut self) -> Result<(), Broken> {
        let packet = self.inbox.pop_front().ok_or("nothing has arrived")?;
        let Packet { kind, credits, .. } = packet;

        self.flow
            .receive(kind, credits)
            .map_err(|_| "the peer seems to break the credit rules")?;
        match packet.answers {
            None if kind == Kind::Noop => self.flow.release(Release::Noop),
            None => self.held.push((kind, packet.opens)),
            Some(cookie) => {
                let answer = Packet {
                    credits: 0,
                    ..packet
                };
                match self.replies.answer(cookie, kind, answer) {
                    Match::Kept => self.early += 1,
                    Match::Joined((), answer) => self.finish(answer),
                    Match::Unmatched(_) => return Err("an answer matches no exchange"),
                }
            }
        }
        Ok(())
    }

    fn finish(&mut self, answer: Packet) {
        if answer.kind == Kind::PutAck {
            self.answers.push_back((Kind::PutDone, answer.opens));
        }
        self.flow.release(match answer.kind {
            Kind::PutDone => Release::PutDone,
            _ => Release::Answer,
        });
        self.reserve();
    }

    /// The upper layer receives the request at `index`. It `wants` a PUT's payload, or not.
    pub fn release(&mut self, index: usize, wants: bool) {
        let (kind, cookie) = self.held.remove(index);
        let (release, answer) = match kind {
            Kind::PutReq if wants => (Release::Accepted, Some(Kind::PutAck)),
            Kind::PutReq => (Release::Request, Some(Kind::PutNak)),
            Kind::GetReq => (Release::Request, Some(Kind::GetDone)),
            _ => (Release::Request, None),
        };

        self.flow.release(release);
        self.answers.extend(answer.map(|kind| (kind, cookie)));
    }
}
