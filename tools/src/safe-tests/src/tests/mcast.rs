// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A driver sees only the first attachment to a group and the last detachment.

use super::for_all;
use crate::{mcast::McastGroups, prelude::*, Gid};
use proptest::{collection::vec, prelude::*};

#[test]
fn the_driver_sees_each_group_once_and_cannot_fail_a_detach() {
    for_all(
        vec((0..3u8, any::<bool>(), any::<bool>()), 0..40),
        |steps| {
            let (groups, mut counts) = (McastGroups::new().unwrap(), [0; 3]);
            for (group, is_attach, fails) in steps {
                let (count, mut was_called) = (&mut counts[usize::from(group)], false);
                let driver = || {
                    was_called = true;
                    if fails {
                        Err(ENOMEM)
                    } else {
                        Ok(())
                    }
                };
                if is_attach {
                    let outcome = groups.add(Gid(group), driver);
                    assert_eq!(
                        (was_called, outcome.is_err()),
                        (*count == 0, *count == 0 && fails)
                    );
                    *count += u32::from(outcome.is_ok());
                } else {
                    let outcome = groups.remove(Gid(group), driver);
                    assert_eq!((was_called, outcome.is_ok()), (*count == 1, *count > 0));
                    *count -= u32::from(outcome.is_ok());
                }
            }
        },
    );
}
