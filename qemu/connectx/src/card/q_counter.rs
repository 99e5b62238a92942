// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Q counter sets, which count the transport events of the QPs that name them.

use connectx::ifc::{Opcode, Qpc, QueryQCounter, QueryQCounterOut};
use connectx::layout::Field;
use connectx::Layout;

use super::cmd::{created, done, parse, reply, require, CmdResult, Commands};
use super::qp::Qp;
use super::{Caps, Card};

pub const COMMANDS: Commands = &[
    (Opcode::AllocQCounter, |card, _| card.alloc_q_counter()),
    (Opcode::DeallocQCounter, |card, cmd| {
        card.objects.counters.remove(cmd.number).and(done())
    }),
    (Opcode::QueryQCounter, |card, cmd| {
        card.query_q_counter(cmd.input)
    }),
];

impl Card {
    fn alloc_q_counter(&mut self) -> CmdResult {
        let most = self.firmware.caps.get(Caps::MAX_QP_CNT);
        require!(most > 0, "queue counters are not offered");
        created(
            self.objects
                .counters
                .insert(most.into(), |_| QueryQCounterOut::ZERO)?,
        )
    }

    fn query_q_counter(&mut self, input: &[u8]) -> CmdResult {
        let (command, _) = parse::<QueryQCounter>(input)?;
        let set = self
            .objects
            .counters
            .find(command.get(QueryQCounter::COUNTER_SET_ID).into())?;
        match command.get(QueryQCounter::CLEAR) {
            true => reply(std::mem::replace(set, QueryQCounterOut::ZERO)),
            false => reply(*set),
        }
    }

    pub(super) fn count(&mut self, qp: &Qp, counter: Field<QueryQCounterOut, u32>) {
        self.count_in(qp.context.get(Qpc::COUNTER_SET_ID), counter);
    }

    pub(super) fn count_in(&mut self, set: u8, counter: Field<QueryQCounterOut, u32>) {
        if let Some(set) = self.objects.counters.get_mut(set.into()) {
            set.set(counter, set.get(counter).wrapping_add(1));
        }
    }
}
