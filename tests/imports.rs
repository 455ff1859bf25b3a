//! No files of a crate import each other in a circle.
//!
//! A file imports another when it names one of that file's items, by `use` or by path. A `mod` declaration and a
//! re-export are not imports: a path through a re-export leads to the file that defines the item.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The segments of a path. Those of a module are counted from its crate's root.
type Segments = Vec<String>;

#[derive(Default)]
struct File {
    defined: BTreeSet<String>,
    /// The paths of `use` declarations, re-exports included.
    in_scope: Vec<Segments>,
    imported: Vec<Segments>,
}

impl File {
    fn read(&mut self, tokens: TokenStream) {
        let tokens = Vec::from_iter(tokens);
        let word = |at: usize| {
            if let Some(TokenTree::Ident(word)) = tokens.get(at) { word.to_string() } else { String::new() }
        };
        let mut at = 0;
        while let Some(token) = tokens.get(at) {
            let is_pub = word(at) == "pub";
            at += usize::from(is_pub);
            at += usize::from(
                is_pub
                    && matches!(&tokens.get(at), Some(TokenTree::Group(it)) if it.delimiter() == Delimiter::Parenthesis),
            );
            match (word(at).as_str(), token) {
                // Inline tests may use anything.
                ("mod", _) if word(at + 1) == "tests" => at += 2,
                ("use", _) => {
                    let (paths, length) = paths_at(&tokens[at + 1..]);
                    self.imported.extend(paths.iter().filter(|_| !is_pub).cloned());
                    self.in_scope.extend(paths);
                    at += length;
                }
                ("struct" | "enum" | "trait" | "type" | "fn" | "const" | "static", _) => {
                    self.defined.insert(word(at + 1));
                }
                ("", TokenTree::Group(group)) => self.read(group.stream()),
                ("", _) => {}
                _ => {
                    let (paths, length) = paths_at(&tokens[at..]);
                    self.imported.extend(paths.into_iter().filter(|path| path.len() > 1));
                    at += length - 1;
                }
            }
            at += 1;
        }
    }
}

/// The paths that the tokens start with, two for `a::{b, c::*}`, and how many tokens those take.
fn paths_at(tokens: &[TokenTree]) -> (Vec<Segments>, usize) {
    let is = |token: &TokenTree, mark| matches!(token, TokenTree::Punct(found) if found.as_char() == mark);
    match tokens {
        [TokenTree::Ident(first), one, two, rest @ ..] if is(one, ':') && is(two, ':') => {
            let (tails, length) = paths_at(rest);
            (tails.into_iter().map(|tail| [vec![first.to_string()], tail].concat()).collect(), length + 3)
        }
        [TokenTree::Group(group), ..] => {
            let list = Vec::from_iter(group.stream());
            (
                list.split(|token| is(token, ','))
                    .filter(|item| !item.is_empty())
                    .flat_map(|item| paths_at(item).0)
                    .collect(),
                1,
            )
        }
        [last, ..] => (vec![vec![last.to_string()]], 1),
        [] => (Vec::new(), 0),
    }
}

struct Crate(BTreeMap<Segments, File>);

impl Crate {
    /// From each file's path under `src`, and its text.
    fn new(sources: impl IntoIterator<Item = (PathBuf, String)>) -> Self {
        let read = |(path, text): (PathBuf, String)| {
            let mut module: Segments = path.with_extension("").iter().map(|part| part.display().to_string()).collect();
            module.pop_if(|last| ["mod", "lib", "main"].contains(&last.as_str()));
            let mut file = File::default();
            file.read(text.parse().unwrap());
            (module, file)
        };
        Self(sources.into_iter().map(read).collect())
    }

    /// The module that defines what `path` names in `module`. `None` if that is in another crate.
    fn resolve(&self, module: &[String], path: &[String]) -> Option<Segments> {
        let file = self.0.get(module)?;
        let Some((first, rest)) = path.split_first() else { return Some(module.to_vec()) };
        let child = [module, &path[..1]].concat();
        match first.as_str() {
            "crate" => self.resolve(&[], rest),
            "super" => self.resolve(module.split_last()?.1, rest),
            "self" | "*" => self.resolve(module, rest),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            _ if file.defined.contains(first) => Some(module.to_vec()),
            _ => file.in_scope.iter().filter(|used| self.is_local(module, used)).find_map(|used| {
                let (last, above) = used.split_last()?;
                let is_named = last == first || (last == "self" && above.last() == Some(first));
                if is_named {
                    return self.resolve(module, &[used, rest].concat());
                }
                let globbed = self.resolve(module, above).filter(|_| last == "*")?;
                self.0[&globbed].defined.contains(first).then_some(globbed)
            }),
        }
    }

    fn is_local(&self, module: &[String], path: &[String]) -> bool {
        ["crate", "super", "self"].contains(&path[0].as_str()) || self.0.contains_key(&[module, &path[..1]].concat())
    }

    fn imports(&self, module: &Segments) -> BTreeSet<Segments> {
        let found = self.0[module].imported.iter().filter_map(|path| self.resolve(module, path));
        found.filter(|other| other != module).collect()
    }

    /// The shortest circle through each file, once each, as `a -> b -> a`.
    fn circles(&self) -> BTreeSet<String> {
        let imports: BTreeMap<_, _> = self.0.keys().map(|module| (module, self.imports(module))).collect();
        let circle = |start| {
            let (mut trails, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
            while let Some(mut trail) = trails.pop_front() {
                let next = &imports[trail.last().unwrap()];
                if next.contains(start) {
                    let first = (0..trail.len()).min_by_key(|&at| trail[at]).unwrap();
                    trail.rotate_left(first);
                    let name = |module: &&Segments| if module.is_empty() { "crate".into() } else { module.join("::") };
                    return Some(Vec::from_iter(trail.iter().chain(&trail[..1]).map(name)).join(" -> "));
                }
                trails.extend(next.iter().filter(|&it| seen.insert(it)).map(|it| [&trail[..], &[it]].concat()));
            }
            None
        };
        self.0.keys().filter_map(circle).collect()
    }
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap());
    let kept = entries
        .filter(|entry| entry.file_name() != "target" && !entry.file_name().display().to_string().starts_with('.'));
    kept.flat_map(|it| if it.file_type().unwrap().is_dir() { files_under(&it.path()) } else { vec![it.path()] })
        .collect()
}

#[test]
fn no_files_of_a_crate_import_each_other_in_a_circle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let files = files_under(root);
    let (mut circles, mut count) = (String::new(), 0);
    for manifest in files.iter().filter(|path| path.ends_with("Cargo.toml")) {
        let src = manifest.with_file_name("src");
        let sources = files
            .iter()
            .filter(|path| path.extension() == Some("rs".as_ref()))
            .filter_map(|path| Some((path.strip_prefix(&src).ok()?.to_owned(), fs::read_to_string(path).unwrap())));
        let found = Crate::new(sources);
        count += found.0.len();
        for circle in found.circles() {
            circles += &format!("\n{}: {circle}", src.strip_prefix(root).unwrap().display());
        }
    }
    assert!(count > 100, "only {count} files were read");
    assert!(circles.is_empty(), "{circles}");
}

#[test]
fn a_circle_is_found_through_paths_and_re_exports_and_not_through_declarations() {
    let circles = |last: &str| {
        let sources = [
            ("lib.rs", "mod a; mod b; pub use a::A; pub(crate) use b::c::*;"),
            ("a.rs", "use crate::{b::{self}, B}; pub struct A;"),
            ("b/mod.rs", "pub mod c; pub fn run() { c::work() }"),
            ("b/c.rs", &format!("pub struct B; pub fn work() {{}} {last}")),
        ];
        Vec::from_iter(Crate::new(sources.map(|(path, text)| (path.into(), text.to_owned()))).circles())
    };
    assert_eq!(circles("use std::fs; // crate::A\n mod tests { use crate::A; }"), [""; 0]);
    assert_eq!(circles("fn f() { super::run() }"), ["b -> b::c -> b"]);
    assert_eq!(circles("use crate::A;"), ["a -> b -> b::c -> a", "a -> b::c -> a"]);
}
