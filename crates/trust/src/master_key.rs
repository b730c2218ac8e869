//! The key that seals secrets in the store.

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, fs};

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac::{self, HMAC_SHA256};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use countersign_protocol::json;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::SetupError;
use crate::random::random_bytes;

/// Seals an agent's signing keys, its webhooks' credentials and its masked messages, so that the
/// database alone does not give them away.
///
/// Its text form is 32 bytes in base64, as `openssl rand -base64 32` prints.
#[derive(Clone)]
pub struct MasterKey {
    encryption_key: [u8; 32],
    mac_key: Arc<hmac::Key>,
}

impl MasterKey {
    /// Reads the key in a file. If there is no file, makes one that only its owner can read.
    pub fn load_or_create(path: impl AsRef<Path>) -> Result<Self, SetupError> {
        let path = path.as_ref();
        let failed = |problem: &dyn fmt::Display| {
            SetupError(format!("master key {}: {problem}", path.display()))
        };
        if !path.exists() {
            // The path is not shown, since it may be the key itself.
            create(path).map_err(|error| {
                SetupError(format!("cannot make the master key's file: {}", error.kind()))
            })?;
        }
        fs::read_to_string(path)
            .map_err(|error| failed(&error))?
            .parse()
            .map_err(|error| failed(&error))
    }

    fn new(encryption_key: [u8; 32]) -> Self {
        let derived = hmac::sign(&hmac::Key::new(HMAC_SHA256, &encryption_key), b"commitments");
        Self { encryption_key, mac_key: Arc::new(hmac::Key::new(HMAC_SHA256, derived.as_ref())) }
    }

    pub(crate) fn mac(&self, purpose: &str, bytes: &[u8]) -> hmac::Tag {
        let mut context = hmac::Context::with_key(&self.mac_key);
        [purpose.as_bytes(), &[0], bytes].into_iter().for_each(|piece| context.update(piece));
        context.sign()
    }

    fn cipher(&self) -> LessSafeKey {
        LessSafeKey::new(
            UnboundKey::new(&AES_256_GCM_SIV, &self.encryption_key).expect("the key has 32 bytes"),
        )
    }

    /// Encrypts `secret`. It decrypts only under the same `purpose`, so a sealed value cannot be
    /// passed off as another.
    fn encrypt(&self, purpose: &str, secret: &[u8]) -> String {
        let nonce = random_bytes::<NONCE_LEN>();
        let mut sealed = secret.to_vec();
        self.cipher()
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(purpose),
                &mut sealed,
            )
            .expect("the secret is far below AES-GCM-SIV's size limit");
        BASE64_STANDARD.encode([&nonce[..], &sealed].concat())
    }

    /// Decrypts what `encrypt` made.
    fn decrypt(&self, purpose: &str, sealed: &str) -> Result<Vec<u8>, SetupError> {
        let open = || {
            let mut bytes = BASE64_STANDARD.decode(sealed).ok()?;
            let (nonce, rest) = bytes.split_first_chunk_mut()?;
            let nonce = Nonce::assume_unique_for_key(*nonce);
            Some(self.cipher().open_in_place(nonce, Aad::from(purpose), rest).ok()?.to_vec())
        };
        open().ok_or_else(|| {
            SetupError(format!(
                "the master key does not open the store's {purpose}; restore the key that \
                 this store was made with"
            ))
        })
    }
}

/// Encrypts a value's JSON. Only [`unseal`] with the same key and purpose reads it.
pub fn seal(key: &MasterKey, purpose: &str, value: &impl Serialize) -> String {
    key.encrypt(purpose, json::to_string(value).as_bytes())
}

/// Decrypts what [`seal`] made.
pub fn unseal<T: DeserializeOwned>(
    key: &MasterKey,
    purpose: &str,
    sealed: &str,
) -> Result<T, SetupError> {
    serde_json::from_slice(&key.decrypt(purpose, sealed)?)
        .map_err(|_| SetupError(format!("the store's {purpose} cannot be read")))
}

/// Writes a new key file atomically. If two processes race, the first file stays and both read it.
fn create(path: &Path) -> std::io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{}", BASE64_STANDARD.encode(random_bytes::<32>()))?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(&path) {
        Err(lost) if lost.error.kind() != ErrorKind::AlreadyExists => Err(lost.error),
        _ if cfg!(unix) => fs::File::open(folder)?.sync_all(),
        _ => Ok(()),
    }
}

impl FromStr for MasterKey {
    type Err = SetupError;

    fn from_str(text: &str) -> Result<Self, SetupError> {
        let bytes = BASE64_STANDARD.decode(text.trim_start_matches('\u{feff}').trim()).ok();
        bytes.and_then(|bytes| bytes.try_into().ok()).map(Self::new).ok_or_else(|| {
            SetupError(
                "a master key is 32 bytes in base64; make one with `openssl rand -base64 32`"
                    .into(),
            )
        })
    }
}

impl fmt::Debug for MasterKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("MasterKey(..)")
    }
}
