//! Finding import circles in one crate.
//!
//! An import counts against the file that defines the item, through any number of `pub use`.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

use crate::source::{Names, Segments};

/// A crate's files, by module path.
pub struct Modules(BTreeMap<Segments, Names>);

impl Modules {
    /// `files` are those of the crate's `src`, as [`rust_files`](crate::source::rust_files) gives.
    pub fn new(files: &[(String, String)]) -> Self {
        let modules = files.iter().filter_map(|(name, source)| {
            let mut path: Segments =
                name.trim_end_matches(".rs").split('/').map(Into::into).collect();
            path.pop_if(|last| ["mod", "lib", "main"].contains(&last.as_str()));
            let is_apart = path.iter().any(|name| name == "tests" || name == "bin");
            (!is_apart).then(|| (path, Names::of(source)))
        });
        Self(modules.collect())
    }

    /// The module that defines what `path` names, if that is in this crate.
    fn definer(&self, from: &[String], path: &[String]) -> Option<Segments> {
        let child =
            |module: &[String], name: &String| [module, std::slice::from_ref(name)].concat();
        let first = path.first()?;
        let is_ours = ["crate", "self", "super"].contains(&first.as_str())
            || path.len() > 1 && self.0.contains_key(&child(from, first));
        let mut module = is_ours.then(|| from.to_vec())?;
        for (index, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => module.clear(),
                "self" => {}
                "super" => drop(module.pop()),
                _ if self.0.contains_key(&child(&module, name)) => module.push(name.clone()),
                _ => return self.reexport(&module, &path[index..]).unwrap_or(Some(module)),
            }
        }
        Some(module)
    }

    /// Follows a `pub use` in `module` that offers the start of `path`, if there is one.
    fn reexport(&self, module: &[String], path: &[String]) -> Option<Option<Segments>> {
        let names = self.0.get(module).filter(|names| !names.defined.contains(&path[0]))?;
        names.reexported.iter().find_map(|(offered, source)| {
            if *offered == path[0] {
                return Some(self.definer(module, &[source, &path[1..]].concat()));
            }
            let found = (offered == "*").then(|| self.definer(module, &[source, path].concat()))?;
            found.filter(|found| self.0[found].defined.contains(&path[0])).map(Some)
        })
    }

    /// Each pair of a module and another that it imports from.
    pub fn imports(&self) -> BTreeSet<(Segments, Segments)> {
        let pairs = self.0.iter().flat_map(|(module, names)| {
            let definers = names.used.iter().filter_map(|path| self.definer(module, path));
            definers.map(|definer| (module.clone(), definer))
        });
        pairs.filter(|(from, to)| from != to).collect()
    }

    /// The circles among files, and then those among the entries of each folder, in which a
    /// subfolder counts as one. Each is given as the imports that make it.
    pub fn circles(&self) -> BTreeSet<Vec<String>> {
        let imports = self.imports();
        let among_files = imports.iter().map(|(from, to)| (&from[..], &to[..]));
        let among_siblings = imports.iter().filter_map(|(from, to)| {
            let fork = from.iter().zip(to).position(|(ours, theirs)| ours != theirs)?;
            Some((&from[..=fork], &to[..=fork]))
        });
        circles(among_files.collect()).chain(circles(among_siblings.collect())).collect()
    }
}

fn circles(graph: DiGraphMap<&[String], ()>) -> impl Iterator<Item = Vec<String>> {
    let name = |module: &[String]| format!("crate::{}", module.join("::"));
    tarjan_scc(&graph).into_iter().filter(|members| members.len() > 1).map(move |members| {
        let edges = graph.all_edges();
        let within = edges.filter(|(from, to, ())| members.contains(from) && members.contains(to));
        within.map(|(from, to, ())| format!("{} -> {}", name(from), name(to))).collect()
    })
}

#[test]
fn a_circle_is_found_through_reexports_macros_and_folders() {
    let count = |files: &[(&str, &str)]| {
        let files: Vec<_> = files.iter().map(|&(name, text)| (name.into(), text.into())).collect();
        Modules::new(&files).circles().len()
    };
    let root = ("lib.rs", "mod a; mod b; pub use a::A; pub use b::*;");
    let a = ("a.rs", "use crate::B; pub struct A;");
    assert_eq!(count(&[root, a, ("b.rs", "pub struct B;")]), 0);
    assert_eq!(count(&[root, a, ("b.rs", "pub struct B(crate::A);")]), 1);
    assert_eq!(count(&[root, a, ("b.rs", "pub struct B; fn f() { vec![super::A]; }")]), 1);
    assert_eq!(
        count(&[root, a, ("b.rs", "pub struct B; #[cfg(test)] mod t { use crate::A; }")]),
        0
    );
    let folder = [root, a, ("b/mod.rs", "pub struct B;"), ("b/c.rs", "use crate::a::A;")];
    assert_eq!(count(&folder), 1);
}
