// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Follows a path through imports, re-exports and globs to the scope that defines its item.

use crate::tree::{Definition, FileId, Mention, Namespace, Role, ScopeId, Tree, ROOT};

#[derive(Clone, Copy)]
enum Target<'a> {
    Module(ScopeId),
    /// An item of this scope. One that a macro makes has no definition.
    Item(ScopeId, Option<&'a Definition>),
    OtherCrate,
}

/// The files that define what `mention` names. A `use` can name one item in each namespace.
///
/// To name a module imports nothing yet: the paths that go through it do.
pub fn defining_files(tree: &Tree, mention: &Mention) -> Vec<FileId> {
    let namespaces = match &mention.role {
        Role::In(namespace) => std::slice::from_ref(namespace),
        Role::Glob => &[Namespace::Type],
        Role::Any => &[Namespace::Type, Namespace::Value, Namespace::Macro],
    };
    let resolve = |&namespace| Resolver::new(tree).path(mention.scope, &mention.path, namespace);
    let mut targets: Vec<Target> = namespaces.iter().filter_map(resolve).collect();
    // A name that one namespace has is not also a macro's product in the others.
    let is_guess = |target: &Target| matches!(target, Target::Item(_, None));
    if !targets.iter().all(is_guess) {
        targets.retain(|target| !is_guess(target));
    }
    let scopes = targets.into_iter().filter_map(|target| match target {
        Target::Item(scope, _) => Some(scope),
        // The traits among a glob's names are used without being named.
        Target::Module(scope) if matches!(mention.role, Role::Glob) => Some(scope),
        _ => None,
    });
    scopes.map(|scope| tree.scopes[scope].file).collect()
}

/// The file that defines the type that `mention` names, behind any aliases.
pub fn file_of_type(tree: &Tree, mention: &Mention) -> Option<FileId> {
    let (mut scope, mut path) = (mention.scope, &mention.path);
    // Aliases that go round in a circle do not compile, but must not hang the check.
    for _ in 0..64 {
        match Resolver::new(tree).path(scope, path, Namespace::Type)? {
            Target::Item(owner, Some(Definition::Alias(target))) => (scope, path) = (owner, target),
            Target::Item(owner, _) => return Some(tree.scopes[owner].file),
            _ => break,
        }
    }
    None
}

struct Resolver<'a> {
    tree: &'a Tree,
    /// The look-ups under way. Globs, and `use name::name`, lead back to them.
    pending: Vec<(ScopeId, &'a str, Namespace)>,
}

impl<'a> Resolver<'a> {
    fn new(tree: &'a Tree) -> Self {
        let pending = Vec::new();
        Self { tree, pending }
    }

    /// Resolves `path` as it is written in `scope`. `namespace` is that of its last segment.
    fn path(
        &mut self,
        scope: ScopeId,
        path: &'a [String],
        namespace: Namespace,
    ) -> Option<Target<'a>> {
        let mut module = self.module_of(scope);
        for (index, name) in path.iter().enumerate() {
            let is_last = index + 1 == path.len();
            let namespace = if is_last { namespace } else { Namespace::Type };
            let target = match name.as_str() {
                "crate" => Target::Module(ROOT),
                "self" => Target::Module(module),
                "super" => Target::Module(self.module_of(self.tree.scopes[module].parent?)),
                _ if index == 0 => match self.lexical(scope, name, namespace) {
                    None if !is_last => Target::OtherCrate,
                    found => found?,
                },
                _ => self
                    .member(module, name, namespace)
                    .unwrap_or(Target::Item(module, None)),
            };
            match target {
                Target::Module(inner) => module = inner,
                // What follows is a variant or an associated item.
                _ => return Some(target),
            }
        }
        Some(Target::Module(module))
    }

    fn module_of(&self, scope: ScopeId) -> ScopeId {
        match &self.tree.scopes[scope] {
            block if block.is_block => block.parent.map_or(ROOT, |outer| self.module_of(outer)),
            _ => scope,
        }
    }

    /// Looks in `scope`, and in the blocks and the module around it.
    fn lexical(
        &mut self,
        scope: ScopeId,
        name: &'a str,
        namespace: Namespace,
    ) -> Option<Target<'a>> {
        let here = &self.tree.scopes[scope];
        self.member(scope, name, namespace)
            .or_else(|| match here.parent {
                Some(outer) if here.is_block => self.lexical(outer, name, namespace),
                _ if namespace == Namespace::Macro => {
                    let owner = *self.tree.global_macros.get(name)?;
                    self.member(owner, name, namespace)
                }
                _ => None,
            })
    }

    /// Looks among the definitions of `scope`, then its imports, and then its globs.
    fn member(
        &mut self,
        scope: ScopeId,
        name: &'a str,
        namespace: Namespace,
    ) -> Option<Target<'a>> {
        let here = &self.tree.scopes[scope];
        match here.definitions.get(&(namespace, name.to_owned())) {
            Some(Definition::Module(inner)) => return Some(Target::Module(*inner)),
            Some(definition) => return Some(Target::Item(scope, Some(definition))),
            None if self.pending.contains(&(scope, name, namespace)) => return None,
            None => self.pending.push((scope, name, namespace)),
        }
        let mut imports = here.imports.iter().filter(|(bound, _)| bound == name);
        let imported = imports.find_map(|(_, path)| self.path(scope, path, namespace));
        let found = imported.or_else(|| {
            here.globs
                .iter()
                .find_map(|glob| match self.path(scope, glob, Namespace::Type)? {
                    Target::Module(source) => self.member(source, name, namespace),
                    _ => None,
                })
        });
        self.pending.pop();
        found
    }
}
