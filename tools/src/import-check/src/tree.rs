// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a crate defines and what it names, before any name is resolved.

use std::{collections::HashMap, path::PathBuf};

/// An index into [`Tree::files`].
pub type FileId = usize;
/// An index into [`Tree::scopes`].
pub type ScopeId = usize;

/// The scope of the crate root.
pub const ROOT: ScopeId = 0;

#[derive(Default)]
pub struct Tree {
    pub files: Vec<File>,
    pub scopes: Vec<Scope>,
    /// Every path that is written, in a `use` or in code.
    pub mentions: Vec<Mention>,
    /// The type of each `impl` block that implements no trait.
    pub inherent_impls: Vec<Mention>,
    /// The macros that `#[macro_use]` or `#[macro_export]` puts in reach without a path.
    pub global_macros: HashMap<String, ScopeId>,
}

impl Tree {
    /// Whether `file` is `ancestor`, or a module at any depth below it.
    pub fn is_within(&self, file: FileId, ancestor: FileId) -> bool {
        self.files[file]
            .module
            .starts_with(&self.files[ancestor].module)
    }
}

pub struct File {
    pub path: PathBuf,
    /// The module's path from the crate root.
    pub module: Vec<String>,
}

/// A module or a block.
#[derive(Default)]
pub struct Scope {
    pub file: FileId,
    pub parent: Option<ScopeId>,
    /// A block sees the names of its parent, and a module does not.
    pub is_block: bool,
    pub definitions: HashMap<(Namespace, String), Definition>,
    /// Each name that a `use` binds, with its path.
    pub imports: Vec<(String, Vec<String>)>,
    pub globs: Vec<Vec<String>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Namespace {
    Type,
    Value,
    Macro,
}

pub enum Definition {
    Module(ScopeId),
    /// A `type` item, with the path that it stands for.
    Alias(Vec<String>),
    Other,
}

pub struct Mention {
    pub scope: ScopeId,
    pub path: Vec<String>,
    pub role: Role,
    pub line: usize,
}

#[derive(Clone, Copy)]
pub enum Role {
    /// The last segment is in this namespace.
    In(Namespace),
    /// A `use`, or tokens inside a macro: the last segment may be in any namespace.
    Any,
    /// The path before `::*`.
    Glob,
}
