// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The parser of the commands that a process writes. `fuzz` runs its checks for as long as you like:
//!
//!     FUZZ_SECONDS=1800 tools/cargo test -p connectx --test devx -- --ignored --nocapture

mod clients;
mod oracle;
mod world;

use std::time::{Duration, Instant, SystemTime};

use connectx::devx::{visible_caps, Create, Modify, Query, Target};
use connectx::ifc::*;
use connectx::qp::{QpcState, ServiceType};
use connectx::Layout;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use world::*;

/// One change to a command: its kind, its place and its value.
type Mutation = (u8, usize, u64);

fn mutate(bytes: &mut Vec<u8>, (kind, place, value): Mutation) {
    let words = bytes.len() / 4;
    if words == 0 {
        return;
    }
    // Half of the changes fall on a word that is in use.
    let used: Vec<_> = (1..words)
        .filter(|at| bytes[at * 4..][..4] != [0; 4])
        .collect();
    let at = 4 * match kind & 0x80 != 0 && !used.is_empty() {
        true => used[place % used.len()],
        false => place % words,
    };
    let word = u32::from_be_bytes(bytes[at..][..4].try_into().unwrap());
    let pick = |list: &[u32]| list[value as usize % list.len()];
    let word = match kind % 16 {
        0 => return bytes.resize(value as usize % 600, 0),
        1 => value as u32,
        2 => pick(&[
            0,
            8,
            4096,
            LENGTH as u32 - 8,
            LENGTH as u32,
            0xffff_f000,
            u32::MAX,
        ]),
        3..6 => word & 0xff00_0000 | pick(NUMBERS),
        6 => word.wrapping_add(1 << (value % 32)),
        7 => word.wrapping_sub(1 << (value % 32)),
        _ => word ^ 1 << (value % 32),
    };
    bytes[at..][..4].copy_from_slice(&word.to_be_bytes());
}

/// Gives every parser a client's command after `mutations`, and tells whether one has accepted it.
fn try_one(commands: &[Vec<u8>], which: usize, mutations: &[Mutation]) -> bool {
    let mut input = commands[which % commands.len()].clone();
    mutations.iter().for_each(|&it| mutate(&mut input, it));
    oracle::check(&input)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 10_000,
        rng_seed: RngSeed::Fixed(21),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_is_accepted_keeps_the_rules(which: usize, mutations in vec(any::<Mutation>(), 1..4)) {
        try_one(&clients::all(), which, &mutations);
    }

    #[test]
    fn noise_causes_no_panic(opcode in prop::sample::select(Opcode::ALL), rest in vec(any::<u8>(), 0..400)) {
        oracle::check(&[&(opcode as u16).to_be_bytes()[..], &rest].concat());
    }
}

#[test]
fn what_the_clients_send_is_accepted() {
    for (index, command) in clients::all().iter().enumerate() {
        assert!(oracle::check(command), "command {index}");
    }
}

#[test]
fn every_single_wrong_bit_is_refused_or_keeps_the_rules() {
    for mut command in clients::all() {
        let mut refused = 0;
        for bit in 0..command.len() * 8 {
            command[bit / 8] ^= 0x80 >> (bit % 8);
            refused += usize::from(!oracle::check(&command));
            command[bit / 8] ^= 0x80 >> (bit % 8);
        }
        assert!(refused > command.len() * 4, "most bits are reserved");
    }
}

fn refusal(command: impl Layout) -> &'static str {
    Create::parse(command.as_bytes(), &limits(), &mut World::default()).unwrap_err()
}

#[test]
fn a_refusal_names_its_cause() {
    let qp = |change: fn(Qpc) -> Qpc| {
        let command = clients::ucx_qp();
        refusal(command.with(CreateQp::QPC, change(command.get(CreateQp::QPC))))
    };
    assert!(qp(|qpc| qpc.with(Qpc::PD, FOREIGN)).contains("the PD"));
    assert!(qp(|qpc| qpc.with(Qpc::UAR_PAGE, FOREIGN)).contains("the UAR"));
    assert!(qp(|qpc| qpc.with(Qpc::CQN_SND, 0)).contains("the CQ"));
    assert!(qp(|qpc| qpc.with(Qpc::DBR_UMEM_ID, FOREIGN)).contains("the umem"));
    assert!(qp(|qpc| qpc.with(Qpc::DBR_ADDR, LENGTH)).contains("does not fit"));
    assert!(qp(|qpc| qpc.with(Qpc::DBR_ADDR, 4)).contains("misaligned"));
    assert!(qp(|qpc| qpc.with(Qpc::FRE, true)).contains("not allowed"));
    assert!(qp(|qpc| qpc.with(Qpc::CS_REQ, 0x22)).contains("CQE"));
    let read_only = clients::ucx_cq().with(CreateCq::CQ_UMEM_ID, READ_ONLY_UMEM);
    assert!(refusal(read_only).contains("not writable"));
    assert!(refusal(ObjCmd::new(Opcode::AllocPd, 0)).contains("opcode"));
}

#[test]
fn a_transition_needs_its_state() {
    let command = clients::transition(Opcode::Rtr2RtsQp, 0);
    let parse = |state| {
        Modify::parse(
            &command.0,
            &limits(),
            Target::Qp(QP, ServiceType::Rc, state),
        )
    };
    assert_eq!(parse(QpcState::Rtr).unwrap().state(), Some(QpcState::Rts));
    for state in [QpcState::Rst, QpcState::Init, QpcState::Rts, QpcState::Err] {
        assert_eq!(parse(state), Err("the QP is in another state"));
    }
}

#[test]
fn a_reply_loses_its_dma_address_and_nothing_else() {
    fn censored<L: Layout>(opcode: Opcode, target: Target) -> L {
        let query = Query::parse(&ObjCmd::new(opcode, target.number()).0, target).unwrap();
        let mut reply = vec![0xff; query.reply_size()];
        query.censor(&mut reply);
        assert_eq!(reply.iter().filter(|&&byte| byte == 0).count(), 8);
        L::from_prefix(&reply).unwrap()
    }
    let qp: QueryQpOut = censored(
        Opcode::QueryQp,
        Target::Qp(QP, ServiceType::Rc, QpcState::Rts),
    );
    assert_eq!(qp.get(QueryQpOut::QPC).get(Qpc::DBR_ADDR), 0);
    let cq: QueryCqOut = censored(Opcode::QueryCq, Target::Cq(CQ));
    assert_eq!(cq.get(QueryCqOut::CONTEXT).get(Cqc::DBR_ADDR), 0);
    let rmp: QueryRmpOut = censored(Opcode::QueryRmp, Target::Rmp(RMP));
    assert_eq!(
        rmp.get(QueryRmpOut::CONTEXT)
            .get(Rmpc::WQ)
            .get(Wq::DBR_ADDR),
        0
    );
    let xrq: QueryXrqOut = censored(Opcode::QueryXrq, Target::Xrq(XRQ));
    assert_eq!(
        xrq.get(QueryXrqOut::CONTEXT)
            .get(Xrqc::WQ)
            .get(Wq::DBR_ADDR),
        0
    );
}

#[test]
fn a_process_sees_no_capability_that_leads_to_a_refusal() {
    let visible = visible_caps(&GeneralCaps([0xff; 256]));
    assert!(visible.get(GeneralCaps::DCT) && visible.get(GeneralCaps::FIXED_BUFFER_SIZE));
    assert!(!visible.get(GeneralCaps::HCA_CAP_2));
    // `general_obj_types`, and `rndv_offload_dc`.
    assert_eq!(visible.0[0x80..0x88], [0; 8]);
    assert_eq!(visible.0[0x5f2 / 8] & 0x20, 0);
}

#[test]
#[ignore = "it runs for FUZZ_SECONDS, from FUZZ_SEED if that is set"]
fn fuzz() {
    let setting = |name| {
        std::env::var(name)
            .ok()
            .map(|text| text.parse::<u64>().expect(name))
    };
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let seed = setting("FUZZ_SEED").unwrap_or(now);
    let end = Instant::now() + Duration::from_secs(setting("FUZZ_SECONDS").unwrap_or(60));
    println!("FUZZ_SEED={seed}");

    // Commands that are accepted become the start of others, so that changes pile up.
    let (mut random, mut corpus) = (fastrand::Rng::with_seed(seed), clients::all());
    let (seeds, mut tried, mut accepted) = (corpus.len(), 0u64, 0u64);
    corpus = corpus.into_iter().cycle().take(100 * seeds).collect();
    while tried % 1024 != 0 || Instant::now() < end {
        let which = random.usize(..corpus.len());
        let mut input = corpus[which].clone();
        for _ in 0..random.usize(1..4) {
            mutate(
                &mut input,
                (random.u8(..), random.usize(..), random.u64(..)),
            );
        }
        tried += 1;
        if oracle::check(&input) {
            accepted += 1;
            corpus[which % seeds + seeds * random.usize(1..100)] = input;
        }
    }
    println!("{tried} commands, of which {accepted} were accepted");
}
