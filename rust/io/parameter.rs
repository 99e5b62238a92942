// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Module parameters that can be read in `/sys/module`. Those of the `kernel` crate cannot.

use core::cell::UnsafeCell;
use kernel::{bindings, prelude::*};

/// A type that the kernel can parse and print.
///
/// # Safety
///
/// The operations must take a pointer to `Self`, and leave a valid one there.
pub unsafe trait Value: Copy + Sync {
    #[doc(hidden)]
    const OPS: *const bindings::kernel_param_ops;
}

macro_rules! values {
    ($($type:ty: $ops:ident),*) => {
        $(
            // SAFETY: The operations are for the same type in C.
            unsafe impl Value for $type {
                const OPS: *const bindings::kernel_param_ops = &raw const bindings::$ops;
            }
        )*
    };
}

values!(bool: param_ops_bool, u16: param_ops_ushort, u32: param_ops_uint);

/// A parameter. Declare it with [`parameters!`](crate::parameters).
pub struct Parameter<T>(UnsafeCell<T>);

// SAFETY: Only the module's loader writes the value, before any of the module's code runs.
unsafe impl<T: Value> Sync for Parameter<T> {}

/// What tells the loader about a [`Parameter`].
#[doc(hidden)]
#[repr(transparent)]
pub struct Entry(bindings::kernel_param);

// SAFETY: A shared reference allows nothing.
unsafe impl Sync for Entry {}

impl<T: Value> Parameter<T> {
    #[doc(hidden)]
    pub const fn new(default: T) -> Self {
        Self(UnsafeCell::new(default))
    }

    #[doc(hidden)]
    pub const fn entry(&'static self, name: &'static str) -> Entry {
        assert!(matches!(name.as_bytes().last(), Some(0)));
        Entry(bindings::kernel_param {
            name: name.as_ptr().cast::<c_char>(),
            mod_: &raw mut bindings::__this_module,
            ops: T::OPS,
            perm: 0o444,
            level: -1,
            flags: 0,
            __bindgen_anon_1: bindings::kernel_param__bindgen_ty_1 {
                arg: self.0.get().cast(),
            },
        })
    }

    /// What the module was loaded with.
    pub fn value(&self) -> T {
        // SAFETY: Nothing writes the value any more, since its file is read-only.
        unsafe { *self.0.get() }
    }
}

/// Declares the module's parameters, as `name: type = default, "description";`, in a Rust module
/// with the name `parameters`.
#[macro_export]
macro_rules! parameters {
    ($($name:ident: $type:ty = $default:expr, $description:literal;)*) => {
        #[allow(non_upper_case_globals)]
        mod parameters {
            $(
                pub(crate) static $name: $crate::parameter::Parameter<$type> =
                    $crate::parameter::Parameter::new($default);

                const _: () = {
                    #[link_section = "__param"]
                    #[used(compiler)]
                    static ENTRY: $crate::parameter::Entry = $name.entry(concat!(stringify!($name), "\0"));

                    const TEXT: &str = concat!(
                        "parmtype=", stringify!($name), ":", stringify!($type), "\0",
                        "parm=", stringify!($name), ":", $description, "\0",
                    );
                    #[link_section = ".modinfo"]
                    #[used(compiler)]
                    static INFO: [u8; TEXT.len()] = *TEXT.as_bytes().first_chunk().unwrap();
                };
            )*
        }
    };
}
