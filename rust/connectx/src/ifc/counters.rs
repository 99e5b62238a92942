// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Traffic and transport counters.

crate::layouts! {
    /// Reads a port's traffic counters.
    QueryVportCounter[32] = "query_vport_counter_in" {
        OTHER_VPORT: bool = 0x40 + 1;
        PORT_NUM: u8 = 0x4c + 4;
        VPORT_NUMBER: u16 = 0x50 + 16;
        CLEAR: bool = 0xc0 + 1;
    }

    /// A port's traffic counters.
    QueryVportCounterOut[528] = "query_vport_counter_out" {
        RX_UNICAST_PACKETS as "received_ib_unicast.packets": u64 = 0x180 + 64;
        RX_UNICAST_OCTETS as "received_ib_unicast.octets": u64 = 0x1c0 + 64;
        RX_MULTICAST_PACKETS as "received_ib_multicast.packets": u64 = 0x280 + 64;
        RX_MULTICAST_OCTETS as "received_ib_multicast.octets": u64 = 0x2c0 + 64;
        TX_UNICAST_PACKETS as "transmitted_ib_unicast.packets": u64 = 0x200 + 64;
        TX_UNICAST_OCTETS as "transmitted_ib_unicast.octets": u64 = 0x240 + 64;
        TX_MULTICAST_PACKETS as "transmitted_ib_multicast.packets": u64 = 0x300 + 64;
        TX_MULTICAST_OCTETS as "transmitted_ib_multicast.octets": u64 = 0x340 + 64;
    }

    /// Reads a Q counter set, which counts transport events.
    QueryQCounter[32] = "query_q_counter_in" {
        CLEAR: bool = 0xc0 + 1;
        COUNTER_SET_ID: u8 = 0xf8 + 8;
    }

    /// The transport counters of the QPs that name a set.
    QueryQCounterOut[256] = "query_q_counter_out" {
        RX_WRITE_REQUESTS: u32 = 0x80 + 32;
        RX_READ_REQUESTS: u32 = 0xc0 + 32;
        RX_ATOMIC_REQUESTS: u32 = 0x100 + 32;
        RX_DCT_CONNECT: u32 = 0x140 + 32;
        OUT_OF_BUFFER: u32 = 0x180 + 32;
        OUT_OF_SEQUENCE: u32 = 0x1c0 + 32;
        DUPLICATE_REQUEST: u32 = 0x200 + 32;
        RNR_NAK_RETRY_ERR: u32 = 0x240 + 32;
        PACKET_SEQ_ERR: u32 = 0x280 + 32;
        IMPLIED_NAK_SEQ_ERR: u32 = 0x2c0 + 32;
        LOCAL_ACK_TIMEOUT_ERR: u32 = 0x300 + 32;
        REQ_RNR_RETRIES_EXCEEDED: u32 = 0x380 + 32;
        RESP_LOCAL_LENGTH_ERROR: u32 = 0x3c0 + 32;
        RESP_CQE_ERROR: u32 = 0x480 + 32;
        REQ_CQE_ERROR: u32 = 0x4a0 + 32;
        REQ_REMOTE_INVALID_REQUEST: u32 = 0x500 + 32;
        REQ_REMOTE_ACCESS_ERRORS: u32 = 0x540 + 32;
        RESP_REMOTE_ACCESS_ERRORS: u32 = 0x560 + 32;
        REQ_TRANSPORT_RETRIES_EXCEEDED: u32 = 0x5a0 + 32;
        RESP_CQE_FLUSH_ERROR: u32 = 0x5e0 + 32;
        REQ_CQE_FLUSH_ERROR: u32 = 0x600 + 32;
        ROCE_ADP_RETRANS: u32 = 0x640 + 32;
        ROCE_ADP_RETRANS_TO: u32 = 0x660 + 32;
        ROCE_SLOW_RESTART: u32 = 0x680 + 32;
        ROCE_SLOW_RESTART_CNPS: u32 = 0x6a0 + 32;
        ROCE_SLOW_RESTART_TRANS: u32 = 0x6c0 + 32;
    }
}

crate::commands! {
    QueryVportCounter -> QueryVportCounterOut;
    QueryQCounter -> QueryQCounterOut;
}
