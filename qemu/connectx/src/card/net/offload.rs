// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checksum offload and LSO.

use connectx::Layout;

use super::headers::{word, Framing, Headers, IPV6_HEADER, TCP, TCP_HEADER, UDP, UDP_HEADER};
use crate::card::formats::EthSeg;

const FIN_AND_PSH: u8 = 0x09;
const CWR: u8 = 0x80;

fn set_word(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

/// The frames that a WQE's data becomes. `None` if it asks for LSO with unfit inline headers.
pub fn frames(
    mut data: Vec<u8>,
    framing: Framing,
    options: &EthSeg,
    is_segmented: bool,
) -> Option<Vec<Vec<u8>>> {
    if is_segmented {
        let [size, mss] = [EthSeg::INLINE_HDR_SZ, EthSeg::MSS].map(|it| options.get(it).into());
        return segment(&data, framing, size, mss).map(Vec::from_iter);
    }
    let [ip, transport] = [EthSeg::L3_CSUM, EthSeg::L4_CSUM].map(|flag| options.get(flag));
    insert_checksums(&mut data, framing, ip, transport);
    Some(vec![data])
}

/// Computes the checksums that are asked for, where the frame has them.
fn insert_checksums(frame: &mut [u8], framing: Framing, ip: bool, transport: bool) {
    let Some(headers) = Headers::parse(frame, framing) else {
        return;
    };
    if ip && headers.is_v4 {
        set_word(frame, headers.ip + 10, 0);
        set_word(frame, headers.ip + 10, headers.ip_checksum(frame));
    }
    if let Some(place) = headers.checksum_place(frame).filter(|_| transport) {
        set_word(frame, place, 0);
        match headers.transport_checksum(frame) {
            0 if headers.protocol == Some(UDP) => set_word(frame, place, 0xffff),
            sum => set_word(frame, place, sum),
        }
    }
}

/// Whether the IP header, and whether the TCP or UDP packet, is known to be intact.
pub fn verify_checksums(frame: &[u8], framing: Framing) -> (bool, bool) {
    Headers::parse(frame, framing).map_or((false, false), |headers| {
        (
            !headers.is_v4 || headers.ip_checksum(frame) == 0,
            headers.checksum_place(frame).is_some() && headers.transport_checksum(frame) == 0,
        )
    })
}

/// Cuts a TCP or UDP frame whose headers have `size` bytes into frames with `mss` bytes of data.
fn segment(
    frame: &[u8],
    framing: Framing,
    size: usize,
    mss: usize,
) -> Option<impl Iterator<Item = Vec<u8>> + '_> {
    let (template, data) = frame.split_at_checked(size)?;
    let headers = Headers::parse(template, framing)?;
    let (ip, l4) = (headers.ip, headers.transport);
    let sequence = match (headers.protocol?, &template[l4..]) {
        (TCP, tcp) if tcp.len() >= TCP_HEADER && usize::from(tcp[12] >> 4) * 4 == tcp.len() => {
            Some(u32::from(word(tcp, 4)) << 16 | u32::from(word(tcp, 6)))
        }
        (UDP, udp) if udp.len() == UDP_HEADER => None,
        _ => return None,
    };
    let count = data.len().div_ceil(mss).max(1);
    Some((0..count).map(move |index| {
        let part = &data[index * mss..data.len().min((index + 1) * mss)];
        let mut frame = [template, part].concat();
        let length = (frame.len() - ip) as u16;
        if headers.is_v4 {
            let id = word(template, ip + 4).wrapping_add(index as u16);
            set_word(&mut frame, ip + 2, length);
            set_word(&mut frame, ip + 4, id);
        } else {
            set_word(&mut frame, ip + 4, length - IPV6_HEADER as u16);
        }
        if let Some(sequence) = sequence {
            let sequence = sequence.wrapping_add((index * mss) as u32);
            frame[l4 + 4..l4 + 8].copy_from_slice(&sequence.to_be_bytes());
            if index > 0 {
                frame[l4 + 13] &= !CWR;
            }
            if index + 1 < count {
                frame[l4 + 13] &= !FIN_AND_PSH;
            }
        }
        insert_checksums(&mut frame, framing, true, true);
        frame
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const IP: usize = 4;

    fn tcp_frame(data: &[u8]) -> Vec<u8> {
        let ip = [
            0x45, 0, 0, 0, 0, 7, 0x40, 0, 64, TCP, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2,
        ];
        let tcp = [
            0, 1, 0, 2, 0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0, 0x50, 0x99, 0, 0, 0, 0, 0, 0,
        ];
        [&[8, 0, 0, 0][..], &ip, &tcp, data].concat()
    }

    #[test]
    fn the_checksum_is_that_of_rfc_1071() {
        assert_eq!(
            ib_fabric::internet_checksum(&[&[0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7]]),
            !0xddf2
        );
    }

    #[test]
    fn segments_carry_the_data_with_their_own_headers() {
        let frames: Vec<_> = segment(&tcp_frame(b"abcdefg"), Framing::Ipoib, 44, 3)
            .unwrap()
            .collect();
        let summary = |frame: &Vec<u8>| {
            (
                word(frame, IP + 2),
                word(frame, IP + 4),
                word(frame, 30),
                frame[37],
            )
        };
        let summaries: Vec<_> = frames.iter().map(summary).collect();
        assert_eq!(
            summaries,
            [(43, 7, 0xffff, 0x90), (43, 8, 2, 0x10), (41, 9, 5, 0x19)]
        );
        assert_eq!(
            frames
                .iter()
                .flat_map(|frame| &frame[44..])
                .copied()
                .collect::<Vec<_>>(),
            b"abcdefg"
        );
        assert!(frames
            .iter()
            .all(|frame| verify_checksums(frame, Framing::Ipoib) == (true, true)));
    }

    #[test]
    fn damaged_and_truncated_frames_are_not_vouched_for() {
        let mut frame = segment(&tcp_frame(b"abc"), Framing::Ipoib, 44, 3)
            .unwrap()
            .next()
            .unwrap();
        assert!((0..frame.len()).all(|len| !verify_checksums(&frame[..len], Framing::Ipoib).1));
        frame[45] ^= 1;
        assert_eq!(verify_checksums(&frame, Framing::Ipoib), (true, false));
    }
}
