// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reads a crate's files into a [`Tree`]. Every `cfg` is taken to be true.

use crate::tree::{Definition, File, Mention, Namespace, Role, Scope, ScopeId, Tree};
use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use std::{
    fs,
    path::{Path, PathBuf},
};
use syn::{
    ext::IdentExt,
    visit::{self, Visit},
    Attribute, Expr, Item, Lit, Type, UseTree,
};

pub fn load(root: &Path) -> Result<Tree, String> {
    let mut reader = Reader::default();
    reader.tree.scopes.push(Scope::default());
    reader.read_file(root, true);
    reader.error.map_or(Ok(reader.tree), Err)
}

/// Where in the crate the reader is.
#[derive(Clone, Default)]
struct Position {
    scope: ScopeId,
    module: Vec<String>,
    /// The folder that holds the files of this module's children.
    folder: PathBuf,
    /// The folder that a `#[path]` is relative to.
    path_base: PathBuf,
    has_macro_use: bool,
}

#[derive(Default)]
struct Reader {
    tree: Tree,
    at: Position,
    error: Option<String>,
}

impl Reader {
    /// Fills the current scope. With `owns_folder`, the children's files are beside this one.
    fn read_file(&mut self, path: &Path, owns_folder: bool) {
        self.scope().file = self.tree.files.len();
        self.tree.files.push(File {
            path: path.to_owned(),
            module: self.at.module.clone(),
        });
        self.at.path_base = path.with_file_name("");
        self.at.folder = match owns_folder {
            true => self.at.path_base.clone(),
            false => path.with_extension(""),
        };
        let name = path.display();
        let parsed = fs::read_to_string(path)
            .map_err(|error| format!("{name}: {error}"))
            .and_then(|text| {
                syn::parse_file(&text)
                    .map_err(|error| format!("{name}:{}: {error}", error.span().start().line))
            });
        match parsed {
            Ok(file) => self.visit_file(&file),
            Err(error) => self.error = self.error.take().or(Some(error)),
        }
    }

    fn scope(&mut self) -> &mut Scope {
        &mut self.tree.scopes[self.at.scope]
    }

    /// Enters a new scope, and returns the position to go back to.
    fn enter(&mut self, is_block: bool) -> Position {
        let outer = self.at.clone();
        let scope = Scope {
            file: self.scope().file,
            parent: Some(outer.scope),
            is_block,
            ..Scope::default()
        };
        self.at.scope = self.tree.scopes.len();
        self.tree.scopes.push(scope);
        outer
    }

    fn define(&mut self, namespace: Namespace, ident: &Ident, definition: Definition) {
        let key = (namespace, name(ident));
        self.scope().definitions.insert(key, definition);
    }

    fn mention_of(&self, path: Vec<String>, role: Role, span: Span) -> Mention {
        Mention {
            scope: self.at.scope,
            path,
            role,
            line: span.start().line,
        }
    }

    fn mention(&mut self, path: Vec<String>, role: Role, span: Span) {
        let mention = self.mention_of(path, role, span);
        self.tree.mentions.push(mention);
    }

    fn read_path(&mut self, path: &syn::Path, namespace: Namespace) {
        if let Some(first) = path.segments.first() {
            self.mention(segments(path), Role::In(namespace), first.ident.span());
        }
        visit::visit_path(self, path);
    }

    fn read_use(&mut self, tree: &UseTree, mut path: Vec<String>) {
        let (ident, rename) = match tree {
            UseTree::Path(step) => {
                path.push(name(&step.ident));
                return self.read_use(&step.tree, path);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.read_use(tree, path.clone());
                }
                return;
            }
            UseTree::Glob(glob) => {
                self.scope().globs.push(path.clone());
                return self.mention(path, Role::Glob, glob.star_token.span);
            }
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(name(&leaf.rename))),
        };
        // `a::{self}` takes the module, and not a function of the same name.
        let mut role = Role::In(Namespace::Type);
        if ident != "self" || path.is_empty() {
            path.push(name(ident));
            role = Role::Any;
        }
        if let Some(bound) = rename.or(path.last().cloned()) {
            self.scope().imports.push((bound, path.clone()));
        }
        self.mention(path, role, ident.span());
    }

    /// Finds the paths among a macro's tokens, whose grammar is unknown.
    fn read_tokens(&mut self, stream: TokenStream) {
        let tokens: Vec<TokenTree> = stream.into_iter().collect();
        let is = |index: usize, wanted: char| match tokens.get(index) {
            Some(TokenTree::Punct(punct)) => punct.as_char() == wanted,
            _ => false,
        };
        let follows = |index: usize, back: usize, wanted| is(index.wrapping_sub(back), wanted);
        for (start, token) in tokens.iter().enumerate() {
            let first = match token {
                TokenTree::Group(group) => {
                    self.read_tokens(group.stream());
                    continue;
                }
                TokenTree::Ident(first) => first,
                _ => continue,
            };
            let is_member = follows(start, 1, '.') && !follows(start, 2, '.');
            let is_metavariable = follows(start, 1, '$') && first != "crate";
            let continues_path = follows(start, 1, ':') && follows(start, 2, ':');
            if is_member || is_metavariable || continues_path {
                continue;
            }
            let mut path = vec![name(first)];
            let mut next = start + 1;
            while let (true, Some(TokenTree::Ident(segment))) =
                (is(next, ':') && is(next + 1, ':'), tokens.get(next + 2))
            {
                path.push(name(segment));
                next += 3;
            }
            self.mention(path, Role::Any, first.span());
        }
    }
}

impl Visit<'_> for Reader {
    fn visit_item(&mut self, item: &Item) {
        use Namespace::{Macro, Type, Value};
        match item {
            Item::Const(item) => self.define(Value, &item.ident, Definition::Other),
            Item::Static(item) => self.define(Value, &item.ident, Definition::Other),
            Item::Fn(item) => self.define(Value, &item.sig.ident, Definition::Other),
            Item::Enum(item) => self.define(Type, &item.ident, Definition::Other),
            Item::Trait(item) => self.define(Type, &item.ident, Definition::Other),
            Item::Union(item) => self.define(Type, &item.ident, Definition::Other),
            Item::Struct(item) => {
                self.define(Type, &item.ident, Definition::Other);
                self.define(Value, &item.ident, Definition::Other);
            }
            Item::Type(item) => {
                let target = type_path(&item.ty).map(segments);
                let definition = target.map_or(Definition::Other, Definition::Alias);
                self.define(Type, &item.ident, definition);
            }
            Item::Macro(syn::ItemMacro {
                ident: Some(ident),
                attrs,
                ..
            }) => {
                self.define(Macro, ident, Definition::Other);
                if self.at.has_macro_use || attribute(attrs, "macro_export").is_some() {
                    self.tree.global_macros.insert(name(ident), self.at.scope);
                }
            }
            Item::Impl(item) if item.trait_.is_none() => {
                if let Some(path) = type_path(&item.self_ty) {
                    let span = item.impl_token.span;
                    let mention = self.mention_of(segments(path), Role::In(Type), span);
                    self.tree.inherent_impls.push(mention);
                }
            }
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        let module = Definition::Module(self.tree.scopes.len());
        self.define(Namespace::Type, &item.ident, module);
        let outer = self.enter(false);
        self.at.module.push(name(&item.ident));
        self.at.has_macro_use |= attribute(&item.attrs, "macro_use").is_some();
        let folder = outer.folder.join(name(&item.ident));
        if let Some((_, items)) = &item.content {
            self.at.path_base = folder.clone();
            self.at.folder = folder;
            items.iter().for_each(|item| self.visit_item(item));
        } else if let Some(path) = attribute(&item.attrs, "path").and_then(string_value) {
            self.read_file(&outer.path_base.join(path), true);
        } else if folder.join("mod.rs").exists() {
            self.read_file(&folder.join("mod.rs"), true);
        } else {
            self.read_file(&folder.with_extension("rs"), false);
        }
        self.at = outer;
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.read_use(&item.tree, start(item.leading_colon.is_some()));
    }

    fn visit_block(&mut self, block: &syn::Block) {
        let outer = self.enter(true);
        visit::visit_block(self, block);
        self.at = outer;
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.read_path(path, Namespace::Type);
    }

    fn visit_expr_path(&mut self, expression: &syn::ExprPath) {
        if let Some(qself) = &expression.qself {
            self.visit_qself(qself);
        }
        self.read_path(&expression.path, Namespace::Value);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.read_path(&call.path, Namespace::Macro);
        self.read_tokens(call.tokens.clone());
    }

    // Neither `#[derive(..)]` nor `pub(in ..)` imports anything.
    fn visit_attribute(&mut self, _: &Attribute) {}
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn name(ident: &Ident) -> String {
    ident.unraw().to_string()
}

/// A leading `::` becomes an empty segment, which no scope defines.
fn start(has_leading_colon: bool) -> Vec<String> {
    Vec::from_iter(has_leading_colon.then(String::new))
}

fn segments(path: &syn::Path) -> Vec<String> {
    let mut names = start(path.leading_colon.is_some());
    names.extend(path.segments.iter().map(|segment| name(&segment.ident)));
    names
}

/// The path of a named type, or of the trait after `dyn`.
fn type_path(ty: &Type) -> Option<&syn::Path> {
    match ty {
        Type::Path(ty) => Some(&ty.path),
        Type::TraitObject(object) => object.bounds.iter().find_map(|bound| match bound {
            syn::TypeParamBound::Trait(bound) => Some(&bound.path),
            _ => None,
        }),
        _ => None,
    }
}

fn attribute<'a>(attributes: &'a [Attribute], name: &str) -> Option<&'a Attribute> {
    attributes.iter().find(|each| each.path().is_ident(name))
}

fn string_value(attribute: &Attribute) -> Option<String> {
    match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(syn::ExprLit {
            lit: Lit::Str(text),
            ..
        }) => Some(text.value()),
        _ => None,
    }
}
