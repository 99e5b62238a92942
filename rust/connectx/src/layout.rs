// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Big-endian structures with typed bit fields.
//!
//! Offsets and widths are in bits, counted from the top of the first byte as in the adapter's
//! reference manual. A field is checked against its structure when it is defined, so access to
//! it cannot fail.

use core::marker::PhantomData;

/// A structure of fixed size that the card reads or writes. Defined with [`layouts!`].
///
/// [`layouts!`]: crate::layouts
pub trait Layout: Sized + Copy {
    /// The size in bytes.
    const SIZE: usize;
    /// All bits clear.
    const ZERO: Self;

    /// The bytes as the card sees them.
    fn as_bytes(&self) -> &[u8];

    /// The bytes as the card sees them.
    fn as_bytes_mut(&mut self) -> &mut [u8];

    /// Copies the structure from the start of `bytes`, if they hold all of it.
    fn from_prefix(bytes: &[u8]) -> Option<Self> {
        let mut layout = Self::ZERO;
        layout
            .as_bytes_mut()
            .copy_from_slice(bytes.get(..Self::SIZE)?);
        Some(layout)
    }

    /// Reads a field.
    #[inline(always)]
    fn get<T: Value>(&self, field: Field<Self, T>) -> T {
        T::load(self.as_bytes(), field.offset, field.width)
    }

    /// Writes a field, dropping the bits of `value` that do not fit.
    #[inline(always)]
    fn set<T: Value>(&mut self, field: Field<Self, T>, value: T) {
        value.store(self.as_bytes_mut(), field.offset, field.width);
    }

    /// Like [`Layout::set`], for chains.
    #[inline(always)]
    #[must_use]
    fn with<T: Value>(mut self, field: Field<Self, T>, value: T) -> Self {
        self.set(field, value);
        self
    }
}

/// The place of a `T` in an `L`.
pub struct Field<L, T> {
    offset: usize,
    width: usize,
    types: PhantomData<(L, T)>,
}

impl<L, T> Clone for Field<L, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<L, T> Copy for Field<L, T> {}

impl<L: Layout, T: Value> Field<L, T> {
    /// Defines a field. Call it in a constant, so that a bad one fails the build.
    pub const fn new(offset: usize, width: usize) -> Self {
        assert!(width > 0 && width <= T::BITS && offset + width <= L::SIZE * 8);
        if T::IS_INTEGER {
            assert!(offset % 8 + width <= 64);
        } else {
            assert!(offset % 8 == 0 && width == T::BITS);
        }
        Self {
            offset,
            width,
            types: PhantomData,
        }
    }

    /// The offset of the byte in which the field starts.
    pub const fn byte_offset(self) -> usize {
        self.offset / 8
    }

    /// The width in bits.
    pub const fn width(self) -> usize {
        self.width
    }
}

/// What a field can hold: a flag, an integer, bytes, or another layout.
pub trait Value: Sized {
    /// The widest field of this type.
    const BITS: usize;
    /// Whether a field of this type can be narrower, and start within a byte.
    const IS_INTEGER: bool;

    /// Reads from a place that [`Field::new`] accepted.
    fn load(bytes: &[u8], offset: usize, width: usize) -> Self;

    /// Writes to a place that [`Field::new`] accepted.
    fn store(self, bytes: &mut [u8], offset: usize, width: usize);
}

/// Returns the bytes that hold a field, and how many bits follow it in the last one.
#[inline(always)]
fn span(offset: usize, width: usize) -> (core::ops::Range<usize>, usize) {
    let end = (offset + width).div_ceil(8);
    (offset / 8..end, end * 8 - offset - width)
}

#[inline(always)]
fn load_word(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[8 - bytes.len()..].copy_from_slice(bytes);
    u64::from_be_bytes(word)
}

impl Value for u64 {
    const BITS: usize = 64;
    const IS_INTEGER: bool = true;

    #[inline(always)]
    fn load(bytes: &[u8], offset: usize, width: usize) -> Self {
        let (range, shift) = span(offset, width);
        (load_word(&bytes[range]) >> shift) & (u64::MAX >> (64 - width))
    }

    #[inline(always)]
    fn store(self, bytes: &mut [u8], offset: usize, width: usize) {
        let (range, shift) = span(offset, width);
        let bytes = &mut bytes[range];
        let mask = (u64::MAX >> (64 - width)) << shift;
        let word = (load_word(bytes) & !mask) | ((self << shift) & mask);
        bytes.copy_from_slice(&word.to_be_bytes()[8 - bytes.len()..]);
    }
}

macro_rules! narrow_value {
    ($type:ty, $bits:literal, $narrow:expr) => {
        impl Value for $type {
            const BITS: usize = $bits;
            const IS_INTEGER: bool = true;

            #[inline(always)]
            fn load(bytes: &[u8], offset: usize, width: usize) -> Self {
                $narrow(u64::load(bytes, offset, width))
            }

            #[inline(always)]
            fn store(self, bytes: &mut [u8], offset: usize, width: usize) {
                u64::from(self).store(bytes, offset, width);
            }
        }
    };
}

narrow_value!(bool, 1, |word| word != 0);
narrow_value!(u8, 8, |word| word as u8);
narrow_value!(u16, 16, |word| word as u16);
narrow_value!(u32, 32, |word| word as u32);

impl<const N: usize> Value for [u8; N] {
    const BITS: usize = N * 8;
    const IS_INTEGER: bool = false;

    #[inline(always)]
    fn load(bytes: &[u8], offset: usize, _width: usize) -> Self {
        let mut value = [0; N];
        value.copy_from_slice(&bytes[offset / 8..][..N]);
        value
    }

    #[inline(always)]
    fn store(self, bytes: &mut [u8], offset: usize, _width: usize) {
        bytes[offset / 8..][..N].copy_from_slice(&self);
    }
}

impl<L: Layout> Value for L {
    const BITS: usize = L::SIZE * 8;
    const IS_INTEGER: bool = false;

    #[inline(always)]
    fn load(bytes: &[u8], offset: usize, _width: usize) -> Self {
        let mut value = L::ZERO;
        value
            .as_bytes_mut()
            .copy_from_slice(&bytes[offset / 8..][..L::SIZE]);
        value
    }

    #[inline(always)]
    fn store(self, bytes: &mut [u8], offset: usize, _width: usize) {
        bytes[offset / 8..][..L::SIZE].copy_from_slice(self.as_bytes());
    }
}

/// A layout as data, for tests and tracing.
pub struct Description {
    /// The Rust type.
    pub name: &'static str,
    /// `NAME` of the kernel's `struct mlx5_ifc_NAME_bits`, if it has one.
    pub ifc_name: Option<&'static str>,
    /// The size in bytes.
    pub size: usize,
    /// The fields that are defined.
    pub fields: &'static [FieldDescription],
}

/// A field as data.
pub struct FieldDescription {
    /// The Rust constant.
    pub name: &'static str,
    /// The kernel's member, where that is not `name` in lower case.
    pub ifc_name: Option<&'static str>,
    /// The offset in bits.
    pub offset: usize,
    /// The width in bits.
    pub width: usize,
}

/// Defines [`Layout`]s, and a constant `LAYOUTS` that describes them.
///
/// ```
/// use connectx::{layouts, Layout};
///
/// layouts! {
///     /// 16 bytes that the kernel calls `mlx5_ifc_create_qp_out_bits`.
///     CreateOut[16] = "create_qp_out" {
///         STATUS: u8 = 0x00 + 8;
///         NUMBER as "qpn": u32 = 0x48 + 24;
///     }
/// }
///
/// let reply = CreateOut::ZERO.with(CreateOut::NUMBER, 0x123456);
/// assert_eq!(reply.as_bytes()[8..12], [0, 0x12, 0x34, 0x56]);
/// ```
#[macro_export]
macro_rules! layouts {
    (@option) => { None };
    (@option $value:literal) => { Some($value) };
    ($(
        $(#[$doc:meta])*
        $name:ident[$size:literal] $(= $ifc:literal)? {$(
            $(#[$field_doc:meta])*
            $field:ident $(as $member:literal)?: $type:ty = $offset:literal + $width:literal;
        )*}
    )*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            #[repr(transparent)]
            pub struct $name(pub [u8; $size]);

            #[allow(missing_docs)]
            impl $name {$(
                $(#[$field_doc])*
                pub const $field: $crate::layout::Field<Self, $type> =
                    $crate::layout::Field::new($offset, $width);
            )*}

            impl $crate::Layout for $name {
                const SIZE: usize = $size;
                const ZERO: Self = Self([0; $size]);

                #[inline(always)]
                fn as_bytes(&self) -> &[u8] {
                    &self.0
                }

                #[inline(always)]
                fn as_bytes_mut(&mut self) -> &mut [u8] {
                    &mut self.0
                }
            }
        )*

        /// The layouts of this module.
        pub const LAYOUTS: &[$crate::layout::Description] = &[$(
            $crate::layout::Description {
                name: stringify!($name),
                ifc_name: $crate::layouts!(@option $($ifc)?),
                size: $size,
                fields: &[$($crate::layout::FieldDescription {
                    name: stringify!($field),
                    ifc_name: $crate::layouts!(@option $($member)?),
                    offset: $offset,
                    width: $width,
                }),*],
            }
        ),*];
    };
}
