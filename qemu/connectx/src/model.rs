// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! All the cards, and the fabric between them.

use ib_fabric::{CableError, Fabric};

use crate::card::{Card, Time};
use crate::control::{Request, Response};
use crate::profile::Profile;

const FIRST_GUID: u64 = 0x0002_c903_0000_0000;

pub struct Model {
    pub fabric: Fabric,
    pub cards: Vec<Card>,
}

impl Model {
    /// Makes one card for each profile, all on one switch.
    pub fn new(profiles: &[Profile]) -> Result<Self, CableError> {
        let adapters = profiles
            .iter()
            .zip(1..)
            .map(|(profile, number)| profile.adapter(FIRST_GUID + number * 0x10));
        let (fabric, nodes) = Fabric::star(adapters)?;
        let cards = nodes.into_iter().zip(profiles).zip(1..);
        let cards = cards
            .map(|((node, &profile), number)| Card::new(number, node, profile))
            .collect();
        Ok(Self { fabric, cards })
    }

    /// Lets every card do a bounded amount of work.
    ///
    /// Timers come last, when every packet has arrived and been answered. So however late the
    /// round is, an acknowledgement times out only if a packet was really dropped.
    pub fn run_round(&mut self, now: Time) {
        for card in &mut self.cards {
            card.set_time(now);
        }
        for index in 0..self.cards.len() {
            self.cards[index].transmit(&mut self.fabric);
            while let Some(card) = self
                .cards
                .iter_mut()
                .find(|card| self.fabric.has_pending(card.node()))
            {
                card.receive(&mut self.fabric);
            }
        }
        for card in &mut self.cards {
            card.expire_timers(&mut self.fabric);
        }
    }

    /// Whether another round has work to do at once.
    pub fn is_busy(&self) -> bool {
        self.cards
            .iter()
            .any(|card| card.is_busy() || self.fabric.has_pending(card.node()))
    }

    /// When a round is next needed, if nothing else happens.
    pub fn next_timer(&self) -> Option<Time> {
        self.cards.iter().filter_map(Card::next_timer).min()
    }

    pub fn handle(&mut self, request: &Request, now: Time) -> Response {
        let (&Request::Link { card: number, .. }
        | &Request::Stats { card: number }
        | &Request::Fault { card: number, .. }) = request;
        let count = self.cards.len();
        let Some(card) = self.cards.get_mut(number.wrapping_sub(1)) else {
            return Response::Error(format!(
                "there is no card {number}; they count from 1 to {count}"
            ));
        };
        card.set_time(now);
        let result = match *request {
            Request::Stats { .. } => return Response::Stats(card.stats(&self.fabric)),
            Request::Link { up, .. } => self
                .fabric
                .set_plugged(card.node().port(1), up)
                .map_err(|error| error.to_string()),
            Request::Fault { fault, .. } => card.inject(&mut self.fabric, fault),
        };
        result.map_or_else(Response::Error, |()| Response::Done)
    }
}
