// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Objects that live in the firmware.

use super::{firmware::Firmware, overdue::Unwanted, CommandError, Hca};
use connectx::{
    ifc::{AllocObj, CreateOut, Opcode},
    Layout,
};
use kernel::{prelude::*, sync::Arc};

/// A firmware object, with the resources `R` that the card may use for as long as it exists: its
/// DMA memory, and the objects that it names.
///
/// Dropping it sleeps until the card has destroyed it, or has had its DMA cut.
/// Drop its [`Subscription`](super::Subscription) first, since its number is then free.
pub(crate) struct Object<R: Send + Sync + 'static = ()> {
    number: u32,
    destroy: Opcode,
    resources: Arc<R>,
    firmware: Arc<Firmware>,
}

impl<R: Send + Sync + 'static> Object<R> {
    /// Makes an object with the command that `create` runs. `destroy` is the opcode that ends it.
    pub(crate) fn create(
        hca: &Hca,
        destroy: Opcode,
        resources: R,
        create: impl FnOnce(&R) -> Result<CreateOut, CommandError>,
    ) -> Result<Self, CommandError> {
        Self::create_in(&hca.firmware, destroy, resources, create)
    }

    pub(super) fn create_in(
        firmware: &Arc<Firmware>,
        destroy: Opcode,
        resources: R,
        create: impl FnOnce(&R) -> Result<CreateOut, CommandError>,
    ) -> Result<Self, CommandError> {
        let resources = Arc::new(resources, GFP_KERNEL)?;
        let created = create(&resources).inspect_err(|error| {
            if let CommandError::Unanswered { serial, .. } = *error {
                let resources = resources.clone();
                firmware.follow_up(serial, Unwanted { destroy, resources });
            }
        })?;
        Ok(Self {
            number: created.get(CreateOut::NUMBER),
            destroy,
            resources,
            firmware: firmware.clone(),
        })
    }

    /// The number that the firmware chose.
    #[inline]
    pub(crate) fn number(&self) -> u32 {
        self.number
    }

    /// What the card may use while the object exists.
    #[inline]
    pub(crate) fn resources(&self) -> &R {
        &self.resources
    }
}

impl Object {
    /// Makes an object that is only a number, such as a protection domain.
    pub(crate) fn allocate(
        hca: &Hca,
        allocate: Opcode,
        destroy: Opcode,
    ) -> Result<Self, CommandError> {
        Self::create(hca, destroy, (), |()| hca.exec(&AllocObj::new(allocate)))
    }
}

impl<R: Send + Sync + 'static> Drop for Object<R> {
    fn drop(&mut self) {
        self.firmware
            .destroy(self.destroy, self.number, self.resources.clone());
    }
}
