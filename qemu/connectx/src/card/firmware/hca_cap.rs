// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reading and setting the capability pages.

use connectx::ifc::{
    caps::PAGE_SIZE, AtomicCaps, MboxOut, OdpCaps, Opcode, QueryHcaCap, RoceCaps, SetHcaCap,
};
use connectx::Layout;

use crate::card::cmd::{done, parse, require, CmdError, CmdResult, CmdStatus, Commands};
use crate::card::{Caps, Card};
use crate::profile::{caps, net_caps};

pub const COMMANDS: Commands = &[
    (Opcode::QueryHcaCap, |card, cmd| {
        card.query_hca_cap(cmd.input)
    }),
    (Opcode::SetHcaCap, |card, cmd| card.set_hca_cap(cmd.input)),
];

const GENERAL_PAGE: u16 = 0;
const ETHERNET_PAGE: u16 = 1;
const ODP_PAGE: u16 = 2;
const ATOMIC_PAGE: u16 = 3;
const ROCE_PAGE: u16 = 4;
const ENHANCED_IPOIB_PAGE: u16 = 6;
const FLOW_TABLE_PAGE: u16 = 7;
const ESWITCH_FLOW_TABLE_PAGE: u16 = 8;
const ESWITCH_PAGE: u16 = 9;
const QOS_PAGE: u16 = 12;
const DEVICE_MEMORY_PAGE: u16 = 15;

impl Card {
    fn query_hca_cap(&mut self, input: &[u8]) -> CmdResult {
        let op_mod = parse::<QueryHcaCap>(input)?.0.get(QueryHcaCap::OP_MOD);
        let page = match (op_mod >> 1, op_mod & 1 != 0) {
            (GENERAL_PAGE, true) => self.firmware.caps.0,
            (GENERAL_PAGE, false) => self.profile.caps.0,
            (ATOMIC_PAGE, is_current) => {
                self.offers(Caps::ATOMIC)?;
                if is_current {
                    self.firmware.atomic_caps.0
                } else {
                    self.profile.atomic_caps.0
                }
            }
            (ODP_PAGE, true) => self.offers(Caps::PG).map(|()| self.firmware.odp_caps.0)?,
            (ODP_PAGE, false) => self.offers(Caps::PG).map(|()| caps::odp().0)?,
            (DEVICE_MEMORY_PAGE, _) => {
                self.offers(Caps::DEVICE_MEMORY)?;
                caps::device_memory().0
            }
            (ETHERNET_PAGE, _) => self
                .offers(Caps::ETH_NET_OFFLOADS)
                .map(|()| net_caps::offloads(true).0)?,
            (ENHANCED_IPOIB_PAGE, _) => self
                .offers(Caps::IPOIB_ENHANCED_OFFLOADS)
                .map(|()| net_caps::offloads(false).0)?,
            (FLOW_TABLE_PAGE, _) => self
                .offers(Caps::NIC_FLOW_TABLE)
                .map(|()| net_caps::flow_tables())?,
            (ROCE_PAGE, is_current) => {
                self.offers(Caps::ROCE)?;
                net_caps::roce(!is_current || self.firmware.chooses_udp_port).0
            }
            (ESWITCH_FLOW_TABLE_PAGE | ESWITCH_PAGE, _) => {
                self.offers(Caps::ESWITCH_MANAGER).map(|()| [0; 256])?
            }
            (QOS_PAGE, _) => self.offers(Caps::QOS).map(|()| [0; 256])?,
            (other, _) => return Err(no_such_page(other)),
        };
        let mut output = [MboxOut::ZERO.as_bytes(), &page].concat();
        output.resize(MboxOut::SIZE + PAGE_SIZE, 0);
        Ok(output)
    }

    fn set_hca_cap(&mut self, input: &[u8]) -> CmdResult {
        let (command, page) = parse::<SetHcaCap>(input)?;
        parse::<Caps>(page)?;
        self.needs_pages(self.profile.startup_pages.0)?;
        match command.get(SetHcaCap::OP_MOD) >> 1 {
            GENERAL_PAGE => self.set_general_caps(&parse(page)?.0),
            ATOMIC_PAGE => {
                self.offers(Caps::ATOMIC)?;
                let mode = parse::<AtomicCaps>(page)?
                    .0
                    .get(AtomicCaps::REQ_ENDIANNESS_MODE);
                require!(mode <= 1, "there is no atomic byte order {mode}");
                self.firmware
                    .atomic_caps
                    .set(AtomicCaps::REQ_ENDIANNESS_MODE, mode);
                done()
            }
            ODP_PAGE => self.set_odp_caps(parse(page)?.0),
            ROCE_PAGE => {
                self.offers(Caps::ROCE)?;
                let (wanted, _) = parse::<RoceCaps>(page)?;
                let chooses = wanted.get(RoceCaps::SW_R_ROCE_SRC_UDP_PORT);
                require!(
                    wanted == net_caps::roce(chooses),
                    "only one flag can change"
                );
                self.firmware.chooses_udp_port = chooses;
                done()
            }
            other => Err(no_such_page(other)),
        }
    }

    fn set_odp_caps(&mut self, wanted: OdpCaps) -> CmdResult {
        self.offers(Caps::PG)?;
        let mut bytes = wanted.0.into_iter().zip(caps::odp().0);
        require!(
            bytes.all(|(wanted, most)| wanted & !most == 0),
            "it asks for more on-demand paging than is offered"
        );
        self.firmware.odp_caps = wanted;
        done()
    }

    fn set_general_caps(&mut self, wanted: &Caps) -> CmdResult {
        let most = self.profile.caps;
        let log_max_qp = wanted.get(Caps::LOG_MAX_QP);
        require!(
            log_max_qp <= most.get(Caps::LOG_MAX_QP),
            "log_max_qp is {log_max_qp}"
        );
        let log_uar_page = wanted.get(Caps::LOG_UAR_PAGE_SZ);
        require!(log_uar_page <= 4, "UAR pages have at most 64 KiB");
        require!(
            wanted.get(Caps::PKEY_TABLE_SIZE) == 0,
            "only a table of 128 P_Keys is offered"
        );
        let mut allowed = most
            .with(Caps::LOG_MAX_QP, log_max_qp)
            .with(Caps::LOG_UAR_PAGE_SZ, log_uar_page)
            .with(
                Caps::NUM_OF_UARS_PER_PAGE,
                wanted.get(Caps::NUM_OF_UARS_PER_PAGE),
            )
            .with(Caps::PKEY_TABLE_SIZE, 0)
            .with(Caps::CMDIF_CHECKSUM, 0);
        for optional in [Caps::UAR_4K, Caps::CACHE_LINE_128BYTE, Caps::DCT] {
            allowed.set(optional, most.get(optional) && wanted.get(optional));
        }
        if let Some(byte) = (0..Caps::SIZE).find(|&at| wanted.0[at] != allowed.0[at]) {
            return Err(CmdError::new(
                CmdStatus::BadParam,
                format!("byte {byte:#x} cannot change"),
            ));
        }
        self.firmware.caps = allowed;
        self.lay_out_uars();
        done()
    }
}

fn no_such_page(page: u16) -> CmdError {
    CmdError::new(
        CmdStatus::BadParam,
        format!("capability page {page} is not offered"),
    )
}
