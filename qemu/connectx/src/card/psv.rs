// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Protection signature values (PSVs). A real card keeps a running signature in one. The model only
//! checks that a PSV has been given the tags with which its domain starts.

use connectx::ifc::{CreatePsv, CreatePsvOut, Opcode};
use connectx::Layout;

use super::cmd::{done, parse, reply, require, CmdResult, Commands};
use super::formats::SetPsvSeg;
use super::mkey::Denied;
use super::{Caps, Card};

pub const COMMANDS: Commands = &[
    (Opcode::CreatePsv, |card, cmd| card.create_psv(cmd.input)),
    (Opcode::DestroyPsv, |card, cmd| {
        let psv = card.objects.psvs.remove(cmd.number)?;
        card.objects.pds.release(psv.pd);
        done()
    }),
];

pub struct Psv {
    pub pd: u32,
    /// What the latest SET_PSV has given it.
    pub signature: Option<u64>,
}

impl Card {
    fn create_psv(&mut self, input: &[u8]) -> CmdResult {
        use CreatePsvOut as Out;
        self.offers(Caps::SHO)?;
        let (command, _) = parse::<CreatePsv>(input)?;
        let (count, pd) = (command.get(CreatePsv::NUM_PSV), command.get(CreatePsv::PD));
        require!((1..=4).contains(&count), "num_psv is {count}");
        require!(
            self.commands.output_length >= Out::SIZE,
            "the output has no room for the numbers"
        );
        self.objects.pds.find(pd)?;
        let places = [
            Out::PSV0_INDEX,
            Out::PSV1_INDEX,
            Out::PSV2_INDEX,
            Out::PSV3_INDEX,
        ];
        // Only the first can fail, so that a command makes all of its PSVs or none.
        let (mut output, most) = (Out::ZERO, 1 << 20);
        for (made, place) in places.into_iter().take(count.into()).enumerate() {
            let psv = Psv {
                pd,
                signature: None,
            };
            output.set(place, self.objects.psvs.insert(most + made, |_| psv)?);
            self.objects.pds.hold(pd);
        }
        reply(output)
    }

    pub(super) fn set_psv(&mut self, pd: u32, segment: &SetPsvSeg) -> Result<(), Denied> {
        let psv = self.objects.psvs.get_mut(segment.get(SetPsvSeg::PSV));
        let psv = psv
            .filter(|psv| psv.pd == pd)
            .ok_or("the PD has no such PSV")?;
        psv.signature = Some(segment.get(SetPsvSeg::TRANSIENT_SIGNATURE));
        Ok(())
    }
}
