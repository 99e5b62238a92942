// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rules, and the message for each breach.

use crate::{
    resolve::{defining_files, file_of_type},
    tree::{FileId, Mention, Tree},
};
use std::collections::{btree_map::Entry, BTreeMap, VecDeque};

/// For each file and each file that it imports, the first place where it does.
type Imports<'a> = BTreeMap<(FileId, FileId), &'a Mention>;

pub fn check(tree: &Tree, layers: &[String]) -> Vec<String> {
    let imports = imports(tree);
    let mut errors = foreign_impls(tree);
    errors.extend(layer_breaches(tree, &imports, layers));
    errors.extend(cycles(tree, imports));
    errors
}

/// Leaves out the imports between a file and its ancestors or descendants.
fn imports(tree: &Tree) -> Imports<'_> {
    let mut imports = Imports::new();
    for mention in &tree.mentions {
        let from = tree.scopes[mention.scope].file;
        for to in defining_files(tree, mention) {
            if !tree.is_within(from, to) && !tree.is_within(to, from) {
                imports.entry((from, to)).or_insert(mention);
            }
        }
    }
    imports
}

fn place(tree: &Tree, mention: &Mention) -> String {
    let file = &tree.files[tree.scopes[mention.scope].file];
    format!("{}:{}", file.path.display(), mention.line)
}

/// A line of a message, for one import of the file `to`.
fn describe(tree: &Tree, mention: &Mention, to: FileId) -> String {
    let (place, path) = (place(tree, mention), mention.path.join("::"));
    let to = tree.files[to].path.display();
    format!("\n  {place}: `{path}` is in {to}")
}

/// Callers of such a block's methods would depend on its file without naming it.
fn foreign_impls(tree: &Tree) -> Vec<String> {
    let complaint = |mention: &Mention| {
        let owner = file_of_type(tree, mention)?;
        let heading = "an inherent impl is outside its type's file and that file's children";
        (!tree.is_within(tree.scopes[mention.scope].file, owner))
            .then(|| format!("{heading}{}", describe(tree, mention, owner)))
    };
    tree.inherent_impls.iter().filter_map(complaint).collect()
}

fn layer_breaches(tree: &Tree, imports: &Imports, layers: &[String]) -> Vec<String> {
    let layer_of = |file: FileId| {
        let top = tree.files[file].module.first()?;
        let has_top = |layer: &String| layer.split(',').any(|name| name == top);
        Some((top, layers.iter().position(has_top)?))
    };
    let complaint = |(&(from, to), mention): (&(FileId, FileId), &&Mention)| {
        let ((user, user_depth), (used, used_depth)) = (layer_of(from)?, layer_of(to)?);
        let heading = format!("`{user}` imports `{used}`, which is not below it");
        (user != used && used_depth <= user_depth)
            .then(|| format!("{heading}{}", describe(tree, mention, to)))
    };
    imports.iter().filter_map(complaint).collect()
}

/// Reports the shortest cycles first, and no import twice, since one knot holds very many cycles.
fn cycles(tree: &Tree, mut imports: Imports) -> Vec<String> {
    let mut errors = Vec::new();
    while let Some(cycle) = (0..tree.files.len())
        .filter_map(|file| shortest_cycle(&imports, file))
        .min_by_key(Vec::len)
    {
        let mut error = match cycle.len() {
            2 => "two files import each other".to_owned(),
            count => format!("{count} files import each other in a cycle"),
        };
        for edge in cycle {
            error += &describe(tree, imports[&edge], edge.1);
            imports.remove(&edge);
        }
        errors.push(error);
    }
    errors
}

/// The imports that lead from `start` back to it, by a breadth-first search.
fn shortest_cycle(imports: &Imports, start: FileId) -> Option<Vec<(FileId, FileId)>> {
    let mut routes = BTreeMap::from([(start, Vec::new())]);
    let mut queue = VecDeque::from([start]);
    while let Some(from) = queue.pop_front() {
        for (&edge, _) in imports.range((from, 0)..(from + 1, 0)) {
            let route = [&routes[&from][..], &[edge]].concat();
            if edge.1 == start {
                return Some(route);
            }
            if let Entry::Vacant(unseen) = routes.entry(edge.1) {
                unseen.insert(route);
                queue.push_back(edge.1);
            }
        }
    }
    None
}
