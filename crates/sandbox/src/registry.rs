//! The image registry. Any name pulls an image of that name, unless it was deleted or its tag was
//! moved.

use std::collections::HashMap;

use countersign_trust::digest;

#[derive(Default)]
pub(crate) struct Registry {
    /// The image behind each moved tag, and behind each digest that has been pulled.
    images: HashMap<String, String>,
    deleted: Vec<String>,
}

impl Registry {
    pub fn move_tag(&mut self, tag: &str, image: &str) {
        self.images.insert(tag.into(), image.into());
    }

    pub fn delete(&mut self, image: &str) {
        self.deleted.push(image.into());
    }

    /// The image that a name resolves to now, and its digest.
    pub fn pull(&mut self, name: &str) -> Option<(String, String)> {
        let image = match name.split_once('@') {
            Some((_, digest)) => self.images.get(digest)?.clone(),
            None => self.images.get(name).map_or(name, String::as_str).to_owned(),
        };
        let digest = digest::of(&image);
        self.images.insert(digest.clone(), image.clone());
        (!self.deleted.contains(&image)).then_some((image, digest))
    }
}
