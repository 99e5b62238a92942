// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checksum offload and LSO for IPoIB frames, which have 4 bytes before the IP header.

use std::ops::Range;

const IP: usize = 4;
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const IPV6_HEADER: usize = 40;
const TCP: u8 = 6;
const UDP: u8 = 17;
const TCP_HEADER: usize = 20;
const UDP_HEADER: usize = 8;
const FIN_AND_PSH: u8 = 0x09;
const CWR: u8 = 0x80;

fn word(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

fn set_word(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

/// The Internet checksum of several parts, of which only the last may have an odd length.
fn checksum(parts: &[&[u8]]) -> u16 {
    let mut sum = 0;
    for part in parts {
        let words = part.chunks_exact(4);
        let mut last = [0; 4];
        last[..words.remainder().len()].copy_from_slice(words.remainder());
        sum += u64::from(u32::from_le_bytes(last));
        sum += words
            .map(|word| u64::from(u32::from_le_bytes([word[0], word[1], word[2], word[3]])))
            .sum::<u64>();
    }
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    !(sum as u16).swap_bytes()
}

/// Where the headers of a frame lie.
struct Headers {
    is_v4: bool,
    addresses: Range<usize>,
    /// Where the IP header ends.
    transport: usize,
    /// Where the IP header says that the packet ends.
    end: usize,
    /// `None` in a fragment.
    protocol: Option<u8>,
}

impl Headers {
    fn parse(frame: &[u8]) -> Option<Self> {
        let ip = frame.get(IP..).filter(|ip| ip.len() >= 20)?;
        let headers = match (word(frame, 0), ip[0] >> 4) {
            (IPV4, 4) if ip[0] & 0xf >= 5 => Self {
                is_v4: true,
                addresses: IP + 12..IP + 20,
                transport: IP + usize::from(ip[0] & 0xf) * 4,
                end: IP + usize::from(word(ip, 2)),
                protocol: (word(ip, 6) & 0x3fff == 0).then_some(ip[9]),
            },
            (IPV6, 6) => Self {
                is_v4: false,
                addresses: IP + 8..IP + IPV6_HEADER,
                transport: IP + IPV6_HEADER,
                end: IP + IPV6_HEADER + usize::from(word(ip, 4)),
                protocol: Some(ip[6]),
            },
            _ => return None,
        };
        (headers.transport <= frame.len()).then_some(headers)
    }

    /// Where the TCP or UDP checksum lies, if the frame holds a whole packet that has one.
    fn checksum_place(&self, frame: &[u8]) -> Option<usize> {
        let (size, place) = match self.protocol? {
            TCP => (TCP_HEADER, 16),
            UDP => (UDP_HEADER, 6),
            _ => return None,
        };
        (self.transport + size..=frame.len())
            .contains(&self.end)
            .then_some(self.transport + place)
    }

    fn transport_checksum(&self, frame: &[u8]) -> u16 {
        let body = &frame[self.transport..self.end];
        let [high, low] = (body.len() as u16).to_be_bytes();
        checksum(&[
            &frame[self.addresses.clone()],
            &[0, self.protocol.unwrap_or(0), high, low],
            body,
        ])
    }
}

/// Computes the checksums that are asked for, where the frame has them.
pub fn insert_checksums(frame: &mut [u8], ip: bool, transport: bool) {
    let Some(headers) = (ip || transport).then(|| Headers::parse(frame)).flatten() else {
        return;
    };
    if ip && headers.is_v4 {
        set_word(frame, IP + 10, 0);
        set_word(frame, IP + 10, checksum(&[&frame[IP..headers.transport]]));
    }
    if let Some(place) = headers.checksum_place(frame).filter(|_| transport) {
        set_word(frame, place, 0);
        let sum = headers.transport_checksum(frame);
        set_word(
            frame,
            place,
            if sum == 0 && headers.protocol == Some(UDP) {
                0xffff
            } else {
                sum
            },
        );
    }
}

/// Whether the IP header, and whether the TCP or UDP packet, is known to be intact.
pub fn verify_checksums(frame: &[u8]) -> (bool, bool) {
    Headers::parse(frame).map_or((false, false), |headers| {
        let ip = !headers.is_v4 || checksum(&[&frame[IP..headers.transport]]) == 0;
        (
            ip,
            headers.checksum_place(frame).is_some() && headers.transport_checksum(frame) == 0,
        )
    })
}

/// Cuts a TCP frame whose headers have `size` bytes into frames with `mss` bytes of data.
pub fn segment(
    frame: &[u8],
    size: usize,
    mss: usize,
) -> Option<impl Iterator<Item = Vec<u8>> + '_> {
    let (template, data) = frame.split_at_checked(size)?;
    let headers = Headers::parse(template).filter(|headers| headers.protocol == Some(TCP))?;
    let tcp = headers.transport;
    if size < tcp + TCP_HEADER || tcp + usize::from(template[tcp + 12] >> 4) * 4 != size {
        return None;
    }
    let sequence = u32::from(word(template, tcp + 4)) << 16 | u32::from(word(template, tcp + 6));
    let count = data.len().div_ceil(mss).max(1);
    Some((0..count).map(move |index| {
        let mut frame = [
            template,
            &data[index * mss..data.len().min((index + 1) * mss)],
        ]
        .concat();
        let length = (frame.len() - IP) as u16;
        if headers.is_v4 {
            set_word(&mut frame, IP + 2, length);
            set_word(
                &mut frame,
                IP + 4,
                word(template, IP + 4).wrapping_add(index as u16),
            );
        } else {
            set_word(&mut frame, IP + 4, length - IPV6_HEADER as u16);
        }
        frame[tcp + 4..tcp + 8]
            .copy_from_slice(&sequence.wrapping_add((index * mss) as u32).to_be_bytes());
        if index > 0 {
            frame[tcp + 13] &= !CWR;
        }
        if index + 1 < count {
            frame[tcp + 13] &= !FIN_AND_PSH;
        }
        insert_checksums(&mut frame, true, true);
        frame
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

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
            checksum(&[&[0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7]]),
            !0xddf2
        );
    }

    #[test]
    fn segments_carry_the_data_with_their_own_headers() {
        let frames: Vec<_> = segment(&tcp_frame(b"abcdefg"), 44, 3).unwrap().collect();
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
            .all(|frame| verify_checksums(frame) == (true, true)));
    }

    #[test]
    fn damaged_and_truncated_frames_are_not_vouched_for() {
        let mut frame = segment(&tcp_frame(b"abc"), 44, 3).unwrap().next().unwrap();
        assert!((0..frame.len()).all(|len| !verify_checksums(&frame[..len]).1));
        frame[45] ^= 1;
        assert_eq!(verify_checksums(&frame), (true, false));
    }
}
