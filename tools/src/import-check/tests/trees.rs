// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Runs the command on small crates.

use std::{
    fs,
    path::Path,
    process::{self, Command},
    sync::atomic::{AtomicUsize, Ordering},
};

/// What the command says of these files. Their root is `main.rs`.
fn check(files: &[(&str, &str)]) -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}-{count}", process::id()));
    for (name, text) in files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let output = Command::new(env!("CARGO_BIN_EXE_import-check"))
        .args(["main.rs", "ib,net", "wq", "core"])
        .current_dir(&folder)
        .output()
        .unwrap();
    fs::remove_dir_all(folder).unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(i32::from(!errors.is_empty())));
    errors
}

/// Checks a crate in which `b.rs` imports `a.rs`, with `a` as the rest of `a.rs`.
fn check_sibling(a: &str) -> String {
    let main = "mod a; #[macro_use] mod b; mod c; pub struct C;
        use b::{B, B as Renamed, Made}; use c::*;";
    let b = "use crate::a::A;
        pub struct B; pub enum E { V } pub trait T {} pub fn f() {} pub const N: usize = 1;
        pub mod inner { pub struct I; }
        generate!(Made);
        macro_rules! shout { () => {} }";
    let c = "pub use crate::b::E as Far;";
    let a = format!("pub struct A;\n{a}");
    check(&[("main.rs", main), ("a.rs", &a), ("b.rs", b), ("c.rs", c)])
}

#[test]
fn every_way_to_name_an_item_is_an_import() {
    for a in [
        "use crate::b::B;",
        "use super::{C, B};",
        "use super::Renamed;",
        "use super::Far;",
        "use super::Made;",
        "use crate::b::T as _;",
        "use crate::b::*;",
        "use crate::b::E::*;",
        "use crate::b::inner::I;",
        "use crate::r#b::B;",
        "use super::*; fn g(_: B) {}",
        "use super::b; fn g() { b::f() }",
        "use super::b::{self as other}; fn g() { other::f() }",
        "fn g() { use crate::b; { b::f() } }",
        "fn g() { crate::b::f() }",
        "fn g(_: Vec<super::B>) {}",
        "fn g() { h::<crate::B>() }",
        "fn g() { <crate::B as Default>::default(); }",
        "fn g<X: crate::b::T>() {}",
        "fn g() { match h() { crate::Far::V => {} } }",
        "struct S([u8; crate::b::N]);",
        "impl crate::b::T for A {}",
        "fn g() { pr_info!(\"{}\", h(0..crate::b::N)) }",
        "fn g() { pin_init!(Self { field: super::B::new() }) }",
        "macro_rules! m { () => { $crate::b::f() } }",
        "fn g() { shout!() }",
        "mod tests { use super::super::B; }",
    ] {
        let errors = check_sibling(a);
        let start = "error: two files import each other\n  a.rs:2: ";
        assert!(errors.starts_with(start), "{a}\n{errors}");
        assert!(errors.ends_with("is in b.rs\n  b.rs:1: `crate::a::A` is in a.rs\n"));
    }
}

#[test]
fn what_only_looks_like_an_import_is_none() {
    for a in [
        "",
        "use super::*; fn g(_: C) {}",
        "use super::*; struct B; fn g(_: B) {}",
        "use super::*; use kernel::B; fn g(_: B) {}",
        "use super::*; fn g(b: u8) -> u8 { m!(b, x.B, $B); b }",
        "use b::B; // Another crate, since only main.rs has the module in scope.",
        "use crate::b; fn g() { ::b::f(); m!(::b::f()) }",
        "/// See [`crate::b::B`].\nconst S: &str = \"crate::b::B\";",
    ] {
        assert_eq!(check_sibling(a), "", "{a}");
    }
}

#[test]
fn a_module_and_its_descendants_may_import_each_other() {
    let errors = check(&[
        ("main.rs", "mod a; struct Root(a::A);"),
        ("a.rs", "mod b; pub struct A(b::B, b::c::C, crate::Root);"),
        ("a/b.rs", "pub mod c; pub struct B(super::A);"),
        ("a/b/c.rs", "pub struct C(crate::a::A); impl crate::a::A {}"),
    ]);
    assert_eq!(errors, "");
}

#[test]
fn a_function_may_have_the_name_of_its_module() {
    let errors = check(&[
        ("main.rs", "mod post; mod sq; use post::post;"),
        ("post.rs", "pub fn post(_: crate::sq::Sq) {}"),
        ("sq.rs", "use super::post; pub struct Sq;"),
    ]);
    assert!(errors.contains("sq.rs:1: `super::post` is in post.rs"));
}

#[test]
fn a_longer_cycle_is_named_file_by_file() {
    let errors = check(&[
        ("main.rs", "mod a; mod b; #[path = \"x/y.rs\"] mod c;"),
        ("a.rs", "pub struct A;\nuse crate::b::B;"),
        ("b/mod.rs", "mod inner; pub use inner::B;"),
        ("b/inner.rs", "\n\npub struct B(crate::c::C);"),
        ("x/y.rs", "use crate::{\n\n\n    a::A,\n}; pub struct C;"),
    ]);
    let expected = "\
error: 3 files import each other in a cycle
  a.rs:2: `crate::b::B` is in b/inner.rs
  b/inner.rs:3: `crate::c::C` is in x/y.rs
  x/y.rs:4: `crate::a::A` is in a.rs
";
    assert_eq!(errors, expected);
}

#[test]
fn an_inherent_impl_stays_with_its_type() {
    let with = |main: &str, b: &str| {
        let main = format!("mod a; mod b; {main}");
        let a = "pub struct A<X>(X); pub trait T {}";
        check(&[("main.rs", &main), ("a.rs", a), ("b.rs", b)])
    };
    for (main, b, place) in [
        ("", "use crate::a::A;\nimpl<X> A<X> {}", "b.rs:2"),
        ("", "type Mine = crate::a::A<u8>; impl Mine {}", "b.rs:1"),
        ("", "impl dyn crate::a::T {}", "b.rs:1"),
        ("impl a::A<u8> {}", "", "main.rs:1"),
    ] {
        let errors = with(main, b);
        assert!(errors.starts_with("error: an inherent impl"), "{main}{b}");
        assert!(errors.contains(place) && errors.ends_with("is in a.rs\n"));
    }
    assert_eq!(with("", "impl Drop for crate::a::A<u8> {}"), "");
}

#[test]
fn imports_point_down_the_layers() {
    let modules = [("ib", 0), ("net", 0), ("wq", 1), ("core", 2)];
    for (user, user_depth) in modules {
        for (used, used_depth) in modules.into_iter().filter(|&(used, _)| used != user) {
            let errors = check(&[
                ("main.rs", &format!("mod {user}; mod {used};")),
                (&format!("{user}.rs"), "mod x; mod y;"),
                (&format!("{user}/x.rs"), "use super::y::Y;"),
                (
                    &format!("{user}/y.rs"),
                    &format!("pub struct Y(crate::{used}::Z);"),
                ),
                (&format!("{used}.rs"), "pub struct Z(core::cell::Cell<u8>);"),
            ]);
            let breach = format!(
                "error: `{user}` imports `{used}`, which is not below it\n  \
                 {user}/y.rs:1: `crate::{used}::Z` is in {used}.rs\n"
            );
            assert_eq!(errors, if used_depth > user_depth { "" } else { &breach });
        }
    }
}

#[test]
fn imports_that_go_round_in_a_circle_end() {
    let main = "mod a { pub use crate::b::*; pub use crate::b::X; }
        mod b { pub use crate::a::*; pub use crate::a::X; }
        use a::{X, Y}; type P = Q; type Q = P; impl P {}";
    assert_eq!(check(&[("main.rs", main)]), "");
}

#[test]
fn a_file_that_cannot_be_read_is_an_error() {
    assert!(check(&[("main.rs", "mod a;")]).starts_with("error: a.rs: "));
    let errors = check(&[("main.rs", "mod a;"), ("a.rs", "\nstruct 1;")]);
    assert!(errors.starts_with("error: a.rs:2: "));
}
