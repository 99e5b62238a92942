// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The task on whose behalf the driver runs.

use kernel::{fmt, prelude::*};

/// A process's name and id, for a message: `mpirun (pid 4242)`.
#[derive(Clone, Copy)]
pub struct Caller {
    name: [u8; sys::TASK_COMM_LEN as usize],
    pid: i32,
}

impl Caller {
    /// The process that is running.
    pub fn current() -> Self {
        let mut name = [0; sys::TASK_COMM_LEN as usize];
        // SAFETY: `name` has the size that the call fills.
        unsafe { sys::rs_current_name(name.as_mut_ptr()) };
        let pid = current!().tgid();
        Self { name, pid }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A process chooses its name, and must not forge a line of the log with it.
        for &byte in self.name.iter().take_while(|&&byte| byte != 0) {
            let shown = if byte.is_ascii_graphic() { byte } else { b'?' };
            fmt::Write::write_char(f, shown.into())?;
        }
        write!(f, " (pid {})", self.pid)
    }
}

/// Tells the running task's address space from all others, for as long as something holds it, as a
/// umem does.
pub fn mm_id() -> Option<usize> {
    current!().mm().map(|mm| mm.as_raw().addr())
}

/// Tells whether the running task is one of the kernel's own.
pub fn is_kernel_thread() -> bool {
    // SAFETY: The running task is alive, and only it changes its flags.
    unsafe { (*current!().as_ptr()).flags & kernel::bindings::PF_KTHREAD != 0 }
}

/// Tells whether the running task has `CAP_NET_ADMIN` over the whole machine.
pub fn is_network_admin() -> bool {
    // SAFETY: The initial namespace lives for ever, and the capability exists.
    unsafe { sys::ns_capable_noaudit(&raw mut sys::init_user_ns, sys::CAP_NET_ADMIN as c_int) }
}
