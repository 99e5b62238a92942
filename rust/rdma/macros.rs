// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Rust forms of the core's enums, flags and plain structures.

/// Defines an enum over some values of a C enum.
macro_rules! c_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $variant:ident = $value:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[repr(u32)]
        pub enum $name {
            $(
                $(#[$meta])*
                #[doc = concat!("`", stringify!($value), "`.")]
                $variant = sys::$value as u32,
            )*
        }

        impl $name {
            /// Looks up a value of the C enum.
            #[inline]
            pub fn from_raw(raw: u32) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|&variant| variant as u32 == raw)
            }
        }
    };
}

/// Defines a set of the flags of a C enum. It keeps the bits that it has no name for.
///
/// `impl_flags!` gives single flags a type of their own, so that none could be passed as a set.
macro_rules! c_flags {
    ($(#[$doc:meta])* $name:ident: $bits:ty { $($flag:ident = $value:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name(pub(crate) $bits);

        impl $name {
            /// No flag.
            pub const NONE: Self = Self(0);
            $(
                #[doc = concat!("`", stringify!($value), "`.")]
                pub const $flag: Self = Self(sys::$value as $bits);
            )*

            /// Whether all of `flags` are set.
            #[inline]
            pub fn contains(self, flags: Self) -> bool {
                self.0 & flags.0 == flags.0
            }

            /// Whether any of `flags` is set.
            #[inline]
            pub fn intersects(self, flags: Self) -> bool {
                self.0 & flags.0 != 0
            }

            /// Whether no flag outside `flags` is set.
            #[inline]
            pub fn within(self, flags: Self) -> bool {
                flags.contains(self)
            }

            /// These flags if `condition` holds, else none.
            #[inline]
            pub fn when(self, condition: bool) -> Self {
                if condition { self } else { Self::NONE }
            }
        }

        impl core::ops::BitOr for $name {
            type Output = Self;

            #[inline]
            fn bitor(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }
        }
    };
}

/// Defines a structure that mirrors fields of a C one, under the same names.
///
/// Fields under `plain` have the same type in C. Those under `converted` implement [`FromC`] and
/// [`ToC`]. `from_raw` and `fill` say which modules need each conversion.
macro_rules! c_struct {
    (
        $(#[$doc:meta])* $name:ident = $c:ident,
        from_raw: $from:meta,
        fill: $fill:meta,
        plain { $($plain:ident: $plain_type:ty,)* }
        converted { $($field:ident: $type:ty,)* }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub struct $name {
            $(pub $plain: $plain_type,)*
            $(pub $field: $type,)*
        }

        impl $name {
            #[cfg($from)]
            pub(crate) fn from_raw(raw: &sys::$c) -> Self {
                Self {
                    $($plain: raw.$plain,)*
                    $($field: $crate::macros::FromC::from_c(raw.$field),)*
                }
            }

            #[cfg($fill)]
            pub(crate) fn fill(&self, raw: &mut sys::$c) {
                $(raw.$plain = self.$plain;)*
                $(raw.$field = $crate::macros::ToC::to_c(self.$field);)*
            }
        }
    };
}

/// A value that can be read from a field of type `C`.
#[cfg(consumer)]
pub(crate) trait FromC<C> {
    fn from_c(raw: C) -> Self;
}

/// A value that can be written to a field of type `C`.
pub(crate) trait ToC<C> {
    fn to_c(self) -> C;
}

/// Implements [`FromC`] and [`ToC`] from a pair of conversions.
macro_rules! raw {
    ($type:ty, $c:ty, $from:expr, $to:expr) => {
        #[cfg(consumer)]
        impl $crate::macros::FromC<$c> for $type {
            fn from_c(raw: $c) -> Self {
                $from(raw)
            }
        }

        impl $crate::macros::ToC<$c> for $type {
            fn to_c(self) -> $c {
                $to(self)
            }
        }
    };
}
