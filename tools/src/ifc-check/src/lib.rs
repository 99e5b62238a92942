// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checks firmware layouts against the kernel's `mlx5_ifc.h`, by having the C compiler assert
//! each offset and width. In that header one byte stands for one bit of the card's.

use connectx::layout::Description;
use std::{
    env,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

const PRELUDE: &str = "
#include <stddef.h>
typedef unsigned char u8;
#define BIT(n) (1UL << (n))
#define BIT_ULL(n) (1ULL << (n))
#define DECLARE_FLEX_ARRAY(type, name) type name[0]
";

fn kernel_source() -> PathBuf {
    if let Some(source) = env::var_os("KERNEL_SOURCE") {
        return source.into();
    }
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../qemu/guest/kernel");
    let output = Command::new(script).stderr(Stdio::inherit()).output();
    let output = output.expect("cannot run qemu/guest/kernel");
    assert!(output.status.success(), "qemu/guest/kernel failed");
    Path::new(String::from_utf8_lossy(&output.stdout).trim()).join("source")
}

/// Evaluates constant C expressions under the header. The error names those that are false.
pub fn conditions(conditions: impl IntoIterator<Item = String>) -> Result<(), String> {
    let header = kernel_source().join("include/linux/mlx5/mlx5_ifc.h");
    let mut program = format!("{PRELUDE}#include {header:?}\n");
    for condition in conditions {
        program += &format!("_Static_assert({condition}, {condition:?});\n");
    }
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("cannot run cc");
    let mut input = compiler.stdin.take().expect("stdin is piped");
    let writer = std::thread::spawn(move || input.write_all(program.as_bytes()));
    let output = compiler.wait_with_output().expect("cannot wait for cc");
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    writer
        .join()
        .expect("the writer does not panic")
        .map_err(|error| error.to_string())
}

/// The conditions under which `member` of `mlx5_ifc_NAME_bits` lies at the given bits.
pub fn placement(name: &str, member: &str, offset: usize, width: usize) -> [String; 2] {
    let c_type = format!("struct mlx5_ifc_{name}_bits");
    [
        format!("offsetof({c_type}, {member}) == {offset:#x}"),
        format!("sizeof((({c_type} *)0)->{member}) == {width}"),
    ]
}

/// Checks the size and every field of those `layouts` that name a structure of the header.
pub fn layouts(layouts: &[Description]) -> Result<(), String> {
    let mut all = Vec::new();
    for layout in layouts {
        let Some(name) = layout.ifc_name else {
            continue;
        };
        // The header puts an optional extension at the end of this one reply.
        let size = match name {
            "query_qp_out" => {
                "offsetof(struct mlx5_ifc_query_qp_out_bits, qp_pas_or_qpc_ext_and_pas)".into()
            }
            _ => format!("sizeof(struct mlx5_ifc_{name}_bits)"),
        };
        all.push(format!("{size} == {} * 8", layout.size));
        for field in layout.fields {
            let member = field
                .ifc_name
                .map_or(field.name.to_lowercase(), String::from);
            all.extend(placement(name, &member, field.offset, field.width));
        }
    }
    conditions(all)
}
