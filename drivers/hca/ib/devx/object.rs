// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The objects that a process makes with commands of its own, and its commands for any object.

use super::{
    answer,
    events::Events,
    limits,
    names::{Claimant, Claims, Listing, Part},
    DevxContext,
};
use crate::{
    core::{
        hw::{self, SrqKind},
        CmdError, Resource,
    },
    ib::{
        mr::{IndirectMkey, UserWq, WqListing, WqeSource},
        quota::Owner,
        IbDev, User,
    },
};
use connectx::{
    devx::{Create, Facts, Modify, Name, Query, Target},
    ifc::{
        Cqc, CreateCq, CreateMkey, CreateOut, CreatePsv, CreatePsvOut, CreateQp, CreateRmp,
        CreateXrq, MboxOut, Mkc, Qpc, Rmpc, Wq, Xrqc,
    },
    qp::{self, QpcState, ServiceType},
    wq::WqSize,
    wqe::{DS, WQEBB},
    Layout,
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Mutex},
};
use rdma::uverbs::ioctl::{
    kind, AnyHandle, Attr, AttrSpec, Attrs, BytesIn, BytesOut, Method, NewHandle, Uobject,
};

#[expect(dead_code, reason = "most are only held")]
enum Held {
    /// A CQ or an SRQ, which other objects can name.
    Listed(Listing),
    Qp(hw::DevxObject),
    Dct(hw::Dct),
    Mkey(IndirectMkey),
    Psv(hw::Psv),
}

/// The fields go in this order.
pub(super) struct DevxObject {
    events: Option<Events>,
    /// Present if the card can fault on its WQEs.
    _wq: Option<WqListing>,
    held: Held,
    /// Locked for each command, since a transition changes it.
    target: Pin<KBox<Mutex<Target>>>,
}

impl DevxObject {
    pub(super) fn events(&self) -> Result<&Events> {
        self.events.as_ref().ok_or(EINVAL)
    }
}

impl Uobject for DevxObject {
    const ID: u32 = abi::MLX5_IB_OBJECT_DEVX_OBJ;
    const DESTROY_METHOD: u32 = abi::MLX5_IB_METHOD_DEVX_OBJ_DESTROY;
    const DESTROY_HANDLE: u32 = abi::MLX5_IB_ATTR_DEVX_OBJ_DESTROY_HANDLE;

    fn is_in_use(&self) -> bool {
        matches!(&self.held, Held::Listed(listing) if listing.is_in_use())
    }
}

/// Where a page fault finds the WQEs of a QP.
#[inline(never)]
fn qp_wqes(command: &CreateQp, st: ServiceType, claims: &Claims) -> Result<WqeSource> {
    let (qpc, offset) = (
        command.get(CreateQp::QPC),
        command.get(CreateQp::WQ_UMEM_OFFSET) as usize,
    );
    let rq = (qpc.get(Qpc::RQ_TYPE) == qp::NON_ZERO_RQ).then(|| WqSize {
        log_size: qpc.get(Qpc::LOG_RQ_SIZE),
        log_stride: qpc.get(Qpc::LOG_RQ_STRIDE) + DS.ilog2() as u8,
    });
    let sq = UserWq {
        offset: offset + rq.map_or(0, WqSize::bytes),
        size: WqSize {
            log_size: qpc.get(Qpc::LOG_SQ_SIZE),
            log_stride: WQEBB.ilog2() as u8,
        },
    };
    Ok(WqeSource {
        buffer: claims.pages(command.get(CreateQp::WQ_UMEM_ID))?,
        pdn: qpc.get(Qpc::PD),
        sq: (!qpc.get(Qpc::NO_SQ)).then_some((sq, st)),
        rq: rq.map(|size| (UserWq { offset, size }, false)),
    })
}

/// The same for an SRQ.
#[inline(never)]
fn srq_wqes(wq: Wq, has_links: bool, claims: &Claims) -> Result<WqeSource> {
    let rq = UserWq {
        offset: wq.get(Wq::WQ_UMEM_OFFSET) as usize,
        size: WqSize {
            log_size: wq.get(Wq::LOG_WQ_SZ),
            log_stride: wq.get(Wq::LOG_WQ_STRIDE),
        },
    };
    Ok(WqeSource {
        buffer: claims.pages(wq.get(Wq::WQ_UMEM_ID))?,
        pdn: wq.get(Wq::PD),
        sq: None,
        rq: Some((rq, has_links)),
    })
}

const NEW: Attr<NewHandle<DevxObject>> = Attr::new_handle(abi::MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE);
const CREATE_IN: Attr<BytesIn> = answer::command_attr(abi::MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN);
const CREATE_OUT: Attr<BytesOut> = answer::reply_attr(abi::MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT);

/// One call of [`CreateObject`].
struct Creation<'a> {
    device: &'a IbDev,
    devx: &'a DevxContext,
    attrs: &'a Attrs<'a, IbDev>,
}

impl Creation<'_> {
    /// Makes an object within the limits for processes.
    fn within<T>(
        &self,
        resource: Resource,
        create: impl FnOnce() -> Result<T, CmdError>,
    ) -> Result<T> {
        let mut failure = None;
        let create = || create().inspect_err(|&error| failure = Some(error));
        let object = self.device.quota.create(resource, Owner::Process, create);
        object.map_err(|error| failure.map_or(error, |it| answer::fail(self.attrs, CREATE_OUT, it)))
    }

    fn queue(
        &self,
        resource: Resource,
        command: &Create<'_>,
        claims: Claims,
    ) -> Result<hw::DevxObject> {
        self.within(resource, || {
            hw::DevxObject::create_queue(&self.devx.uctx, command, claims)
        })
    }

    #[inline(never)]
    fn srq(&self, command: &Create<'_>, wqes: WqeSource, claims: Claims) -> Result<DevxObject> {
        let object = self.queue(Resource::Srq, command, claims)?;
        let (srqn, is_xrq) = (object.number(), matches!(command, Create::Xrq(_)));
        let listing =
            (self.devx.names).add(Name::Srq(srqn), Facts::Srq { is_xrq }, Part::None, object)?;
        let target = if is_xrq {
            Target::Xrq(srqn)
        } else {
            Target::Rmp(srqn)
        };
        self.finish(Held::Listed(listing), target, Some(wqes))
    }

    #[inline(never)]
    fn finish(&self, held: Held, target: Target, wqes: Option<WqeSource>) -> Result<DevxObject> {
        let mut object = DevxObject {
            events: None,
            _wq: None,
            held,
            target: KBox::pin_init(new_mutex!(target), GFP_KERNEL)?,
        };
        object.events = Events::of(&self.device.hca, target)?;
        if let Some((wqs, wqes)) = self.device.mkeys.user_wqs().zip(wqes) {
            object._wq = Some(match target {
                Target::Qp(qpn, ..) => wqs.add_qp(qpn, wqes)?,
                _ => wqs.add_srq(target.number(), wqes)?,
            });
        }
        Ok(object)
    }

    #[inline(never)]
    fn run(&self, command: &Create<'_>, claims: Claims) -> Result<DevxObject> {
        let Self { device, devx, .. } = self;
        match command {
            Create::Cq(create) => {
                let object = self.queue(Resource::Cq, command, claims)?;
                let has_128_byte_cqes = create.get(CreateCq::CONTEXT).get(Cqc::CQE_SZ) > 0;
                let (cqn, facts) = (object.number(), Facts::Cq { has_128_byte_cqes });
                let listing = devx.names.add(Name::Cq(cqn), facts, Part::None, object)?;
                self.finish(Held::Listed(listing), Target::Cq(cqn), None)
            }
            Create::Qp(create, st) => {
                let wqes = qp_wqes(create, *st, &claims)?;
                let object = self.queue(Resource::Qp, command, claims)?;
                let target = Target::Qp(object.number(), *st, QpcState::Rst);
                self.finish(Held::Qp(object), target, Some(wqes))
            }
            Create::Rmp(create) => {
                let rmpc = create.get(CreateRmp::CONTEXT);
                let has_links = !rmpc.get(Rmpc::BASIC_CYCLIC_RCV_WQE);
                self.srq(
                    command,
                    srq_wqes(rmpc.get(Rmpc::WQ), has_links, &claims)?,
                    claims,
                )
            }
            Create::Xrq(create) => {
                let wq = create.get(CreateXrq::CONTEXT).get(Xrqc::WQ);
                self.srq(command, srq_wqes(wq, true, &claims)?, claims)
            }
            Create::Dct(create) => {
                let create = || hw::Dct::create_checked(&device.hca, &devx.uctx, create, claims);
                let dct = self.within(Resource::Qp, create)?;
                let target = Target::Dct(dct.dctn());
                self.finish(Held::Dct(dct), target, None)
            }
            Create::Mkey(create, klms) => {
                let mkc = create.get(CreateMkey::CONTEXT);
                let (pd, room) = (
                    claims.pd(mkc.get(Mkc::PD))?,
                    mkc.get(Mkc::TRANSLATIONS_OCTWORD_SIZE),
                );
                let mkey = device.mkeys.create_indirect(&pd, room, |holds| {
                    let create = || hw::Mkey::create_checked(&devx.uctx, (create, *klms), holds);
                    self.within(Resource::Mkey, create)
                })?;
                let target = Target::Mkey(mkey.index());
                self.finish(Held::Mkey(mkey), target, None)
            }
            Create::Psv(create) => {
                let psv = hw::Psv::create(&device.hca, &claims.pd(create.get(CreatePsv::PD))?)
                    .map_err(|error| answer::fail(self.attrs, CREATE_OUT, error))?;
                let target = Target::Psv(psv.index());
                self.finish(Held::Psv(psv), target, None)
            }
        }
    }
}

pub(super) struct CreateObject;

impl Method<IbDev> for CreateObject {
    type Object = DevxObject;
    const ID: u32 = abi::MLX5_IB_METHOD_DEVX_OBJ_CREATE;
    const ATTRS: &'static [AttrSpec] = &[NEW.spec(), CREATE_IN.spec(), CREATE_OUT.spec()];

    fn handle(device: &IbDev, user: User<'_>, attrs: &Attrs<'_, IbDev>) -> Result {
        let (devx, input) = (DevxContext::of(&user)?, attrs.bytes_in(CREATE_IN)?);
        let mut scope = Claimant::new(device, &devx.names, &user.ucontext.uars)?;
        let command = Create::parse(&input, &limits(device), &mut scope)
            .map_err(|refusal| answer::refuse(device, &input, refusal))?;
        let creation = Creation {
            device,
            devx,
            attrs,
        };
        let object = attrs.create(NEW, creation.run(&command, scope.claims))?;
        let number = object.target.lock().number();
        if let Create::Psv(_) = command {
            let reply = CreatePsvOut::ZERO.with(CreatePsvOut::PSV0_INDEX, number);
            return attrs.bytes_out(CREATE_OUT, &reply.0);
        }
        attrs.bytes_out(
            CREATE_OUT,
            &CreateOut::ZERO.with(CreateOut::NUMBER, number).0,
        )
    }
}

/// Has `command` act on the object behind a handle, and follows a QP to the state that it returns.
fn with_target(
    attrs: &Attrs<'_, IbDev>,
    handle: Attr<AnyHandle>,
    command: impl FnOnce(Target) -> Result<Option<QpcState>>,
) -> Result {
    if let Some(object) = attrs.object_as::<DevxObject>(handle)? {
        let target = &mut *object.target.lock();
        if let (Some(new), Target::Qp(_, _, state)) = (command(*target)?, target) {
            *state = new;
        }
        Ok(())
    } else if let Some(qp) = attrs.object_as::<kind::Qp>(handle)? {
        qp.with_devx_target(command)
    } else if let Some(cq) = attrs.object_as::<kind::Cq>(handle)? {
        command(Target::Cq(cq.shared.hw.cqn())).map(drop)
    } else {
        let srq = &attrs
            .object_as::<kind::Srq>(handle)?
            .ok_or(EINVAL)?
            .shared
            .hw;
        match srq.kind() {
            SrqKind::Rmp => command(Target::Rmp(srq.srqn())).map(drop),
            SrqKind::TagMatching { .. } => command(Target::Xrq(srq.srqn())).map(drop),
            SrqKind::Xrc { .. } => Err(EINVAL),
        }
    }
}

const MODIFIED: Attr<AnyHandle> = Attr::any_handle(abi::MLX5_IB_ATTR_DEVX_OBJ_MODIFY_HANDLE);
const MODIFY_IN: Attr<BytesIn> = answer::command_attr(abi::MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_IN);
const MODIFY_OUT: Attr<BytesOut> = answer::reply_attr(abi::MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_OUT);

pub(super) struct ModifyObject;

impl Method<IbDev> for ModifyObject {
    type Object = DevxObject;
    const ID: u32 = abi::MLX5_IB_METHOD_DEVX_OBJ_MODIFY;
    const ATTRS: &'static [AttrSpec] = &[MODIFIED.spec(), MODIFY_IN.spec(), MODIFY_OUT.spec()];

    fn handle(device: &IbDev, user: User<'_>, attrs: &Attrs<'_, IbDev>) -> Result {
        let (uctx, input) = (&DevxContext::of(&user)?.uctx, attrs.bytes_in(MODIFY_IN)?);
        let (mut reply, mut outcome) = ([0; MboxOut::SIZE], Ok(()));
        with_target(attrs, MODIFIED, |target| {
            let command = Modify::parse(&input, &limits(device), target)
                .map_err(|refusal| answer::refuse(device, &input, refusal))?;
            outcome = match &command {
                Modify::Cq(it) => uctx.exec(it, &mut reply),
                Modify::Rmp(it) => uctx.exec(it, &mut reply),
                Modify::Qp(it, _) => uctx.exec(it, &mut reply),
                Modify::Stop(it, _) => uctx.exec(it, &mut reply),
            };
            Ok(outcome.ok().and(command.state()))
        })?;
        // With no lock held, since the process's buffer can take any time to come.
        outcome.map_err(|error| answer::fail(attrs, MODIFY_OUT, error))?;
        attrs.bytes_out(MODIFY_OUT, &reply)
    }
}

const QUERIED: Attr<AnyHandle> = Attr::any_handle(abi::MLX5_IB_ATTR_DEVX_OBJ_QUERY_HANDLE);
const QUERY_IN: Attr<BytesIn> = answer::command_attr(abi::MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_IN);
const QUERY_OUT: Attr<BytesOut> = answer::reply_attr(abi::MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT);

pub(super) struct QueryObject;

impl Method<IbDev> for QueryObject {
    type Object = DevxObject;
    const ID: u32 = abi::MLX5_IB_METHOD_DEVX_OBJ_QUERY;
    const ATTRS: &'static [AttrSpec] = &[QUERIED.spec(), QUERY_IN.spec(), QUERY_OUT.spec()];

    fn handle(device: &IbDev, user: User<'_>, attrs: &Attrs<'_, IbDev>) -> Result {
        let (uctx, input) = (&DevxContext::of(&user)?.uctx, attrs.bytes_in(QUERY_IN)?);
        let (mut reply, mut outcome) = (KVec::new(), Ok(()));
        with_target(attrs, QUERIED, |target| {
            let query = Query::parse(&input, target)
                .map_err(|refusal| answer::refuse(device, &input, refusal))?;
            reply.resize(query.reply_size(), 0, GFP_KERNEL)?;
            outcome = uctx.exec(&query.command, &mut reply);
            query.censor(&mut reply);
            Ok(None)
        })?;
        outcome.map_err(|error| answer::fail(attrs, QUERY_OUT, error))?;
        attrs.bytes_out(QUERY_OUT, &reply)
    }
}
