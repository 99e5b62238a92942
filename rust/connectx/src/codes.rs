// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Enums of the one-byte codes in CQEs and EQEs.

/// Defines an enum of the codes that the card uses.
macro_rules! codes {
    ($(#[$doc:meta])* $name:ident { $($(#[$each:meta])* $variant:ident = $code:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum $name {
            $($(#[$each])* $variant = $code,)*
        }

        impl $name {
            /// One bit for each code.
            pub const MASK: u64 = $(1 << $code)|*;

            /// Looks up a code.
            #[inline]
            pub fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

pub(crate) use codes;
