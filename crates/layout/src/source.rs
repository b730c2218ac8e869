//! The workspace's Rust files, and the paths that each one names.

use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree, Visibility};

/// A path such as `crate::rules::Seats`, a segment an item.
pub type Segments = Vec<String>;

pub fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().into()
}

/// The Rust files in a folder of the workspace, as pairs of a path from that folder and a text.
pub fn rust_files(folder: &str) -> Vec<(String, String)> {
    let root = workspace().join(folder);
    let entries = walkdir::WalkDir::new(&root).sort_by_file_name().into_iter();
    let files: Vec<_> = entries
        .filter_entry(|entry| entry.file_name() != "target")
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "rs"))
        .map(|path| {
            let name = path.strip_prefix(&root).unwrap().to_str().unwrap().replace('\\', "/");
            (name, std::fs::read_to_string(path).unwrap())
        })
        .collect();
    assert!(!files.is_empty(), "{folder} has no Rust files");
    files
}

/// What one file names outside its tests.
#[derive(Default)]
pub struct Names {
    /// Every path that it imports or spells out, as it is written.
    pub used: Vec<Segments>,
    /// Each `pub use`: the name that it offers, or `*`, and the path that it comes from.
    pub reexported: Vec<(String, Segments)>,
    /// The modules, types, functions and constants that it defines.
    pub defined: Vec<String>,
}

impl Names {
    pub fn of(source: &str) -> Self {
        let mut names = Self::default();
        names.visit_file(&syn::parse_file(source).unwrap());
        names
    }

    /// A macro's arguments have no syntax tree, so paths are picked from their tokens.
    fn visit_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut is_continued) = (Segments::new(), false);
        for token in tokens {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => is_continued = true,
                TokenTree::Ident(name) if std::mem::take(&mut is_continued) => {
                    path.push(name.to_string());
                }
                TokenTree::Ident(name) => {
                    self.used.push(std::mem::replace(&mut path, vec![name.to_string()]));
                }
                TokenTree::Group(group) => self.visit_tokens(group.stream()),
                _ => is_continued = false,
            }
        }
        self.used.push(path);
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        let condition = attribute.parse_args::<syn::Ident>();
        attribute.path().is_ident("cfg") && condition.is_ok_and(|name| name == "test")
    })
}

/// Each name that a `use` brings in, with its whole path.
fn flatten(tree: &UseTree, prefix: &[String]) -> Vec<(String, Segments)> {
    let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
    match tree {
        UseTree::Path(path) => flatten(&path.tree, &with(&path.ident)),
        UseTree::Name(name) => vec![(name.ident.to_string(), with(&name.ident))],
        UseTree::Rename(rename) => vec![(rename.rename.to_string(), with(&rename.ident))],
        UseTree::Glob(_) => vec![("*".into(), prefix.into())],
        UseTree::Group(group) => {
            group.items.iter().flat_map(|tree| flatten(tree, prefix)).collect()
        }
    }
}

impl Visit<'_> for Names {
    fn visit_item(&mut self, item: &Item) {
        let name = match item {
            Item::Mod(module) if is_for_tests(&module.attrs) => return,
            Item::Use(import) => {
                let paths = flatten(&import.tree, &[]);
                return match import.vis {
                    Visibility::Inherited => self.used.extend(paths.into_iter().map(|p| p.1)),
                    _ => self.reexported.extend(paths),
                };
            }
            Item::Const(item) => Some(&item.ident),
            Item::Enum(item) => Some(&item.ident),
            Item::Fn(item) => Some(&item.sig.ident),
            Item::Mod(item) => Some(&item.ident),
            Item::Static(item) => Some(&item.ident),
            Item::Struct(item) => Some(&item.ident),
            Item::Trait(item) => Some(&item.ident),
            Item::Type(item) => Some(&item.ident),
            _ => None,
        };
        self.defined.extend(name.map(ToString::to_string));
        visit::visit_item(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.used.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.visit_tokens(call.tokens.clone());
    }

    /// `pub(super)` names a module without using it.
    fn visit_visibility(&mut self, _: &Visibility) {}
}

/// Every identifier and keyword in a file, outside its comments and strings.
pub fn words(source: &str) -> Vec<String> {
    fn collect(tokens: TokenStream) -> Vec<String> {
        let words = tokens.into_iter().flat_map(|token| match token {
            TokenTree::Ident(word) => vec![word.to_string()],
            TokenTree::Group(group) => collect(group.stream()),
            _ => Vec::new(),
        });
        words.collect()
    }
    collect(source.parse().unwrap())
}
