//! The root key, and the keys that are derived from it.
//!
//! One derived key seals records, which means that it encrypts and authenticates them. Another hides the names under
//! which records are stored. Four more sign run tokens, grants, checkpoints and the last event of the audit chain.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chacha20poly1305::aead::AeadInOut;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};
use hkdf::Hkdf;
use hmac::{Hmac, Mac};
use secrecy::{ExposeSecret, SecretBox};
use sha2::Sha256;
use trainstop_core::state::records::{RawKey, RecordError};

use crate::error::StoreError;

const NONCE_BYTES: usize = 24;
/// The number of bytes that sealing adds: the nonce and the tag.
pub(crate) const SEAL_BYTES: usize = NONCE_BYTES + 16;
const LOOKUP_ROW: &[u8] = b"lookup key";
const LOOKUP_BYTES: usize = 16;
const INDEX_KEY_BYTES: usize = 8;

/// The 32-byte secret from which all of a store's other keys are derived.
#[derive(Debug)]
pub struct RootKey(SecretBox<[u8; 32]>);

/// The keys that are derived from the root key with HKDF, one for each purpose.
pub(crate) struct DerivedKeys {
    cipher: XChaCha20Poly1305,
    lookup: Hmac<Sha256>,
    lookup_secret: SecretBox<[u8; 32]>,
    pub checkpoints: CheckpointSigner,
    run_tokens: Hmac<Sha256>,
    head: Hmac<Sha256>,
    pub grants: SecretBox<[u8; 32]>,
    /// A value that is saved in the store, so that a wrong root key can be told apart from a damaged record.
    pub key_check: [u8; 32],
    /// The key check that stores of format 3 or below hold, from before head seals were added. It differs from
    /// `key_check` so that nobody without the root key can make a newer store look like one that needs no head seal.
    pub legacy_key_check: [u8; 32],
}

/// The Ed25519 key that signs checkpoints.
pub(crate) struct CheckpointSigner(Ed25519KeyPair);

/// What a store records about its root key.
pub(crate) struct KeyBinding {
    pub key_check: [u8; 32],
    /// The sealed lookup key, present once the root key has been rotated. A rotation cannot replace the lookup key,
    /// because the names behind its digests are not stored.
    pub lookup_key: Option<Vec<u8>>,
}

impl RootKey {
    /// Parses 32 bytes in base64. `origin` says where the text came from, and appears in the error message.
    pub fn parse(text: &str, origin: &str) -> Result<Self, StoreError> {
        let bytes =
            STANDARD.decode(text.trim_start_matches('\u{feff}').trim()).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(|bytes| Self(SecretBox::new(bytes))).ok_or_else(|| StoreError::MalformedKey(origin.to_owned()))
    }

    /// Generates a random root key, in the form that [`RootKey::parse`] reads.
    pub(crate) fn generate_text() -> String {
        STANDARD.encode(rand::random::<[u8; 32]>())
    }
}

impl CheckpointSigner {
    /// Returns the public key in hex.
    pub fn public_key(&self) -> String {
        hex::encode(self.0.public_key())
    }

    /// Returns the signature of `text` in hex.
    pub fn sign(&self, text: &str) -> String {
        hex::encode(self.0.sign(text.as_bytes()))
    }
}

impl DerivedKeys {
    pub fn derive(root: &RootKey) -> Result<Self, StoreError> {
        let hkdf = Hkdf::<Sha256>::new(None, root.0.expose_secret());
        let unusable = || StoreError::MalformedKey("the key".to_owned());
        let derive = |purpose: &str| {
            let mut key = [0; 32];
            hkdf.expand(format!("trainstop {purpose}").as_bytes(), &mut key).map(|()| key).map_err(|_| unusable())
        };
        let mac = |purpose| Hmac::new_from_slice(&derive(purpose)?).map_err(|_| unusable());
        Ok(Self {
            cipher: XChaCha20Poly1305::new(&derive("seal")?.into()),
            lookup: mac("lookup")?,
            lookup_secret: SecretBox::new(derive("lookup")?.into()),
            checkpoints: CheckpointSigner(
                Ed25519KeyPair::from_seed_unchecked(&derive("checkpoints")?).map_err(|_| unusable())?,
            ),
            run_tokens: mac("run tokens")?,
            head: mac("head")?,
            grants: SecretBox::new(derive("grants")?.into()),
            key_check: derive("check 2")?,
            legacy_key_check: derive("check")?,
        })
    }

    /// Checks that these keys belong to the store with this binding, and adopts the store's lookup key if it has saved
    /// one.
    pub fn bound_to(mut self, KeyBinding { key_check: check, lookup_key }: &KeyBinding) -> Result<Self, StoreError> {
        if ![self.key_check, self.legacy_key_check].contains(check) {
            return Err(StoreError::WrongKey);
        }
        if let Some(sealed) = lookup_key {
            let secret: [u8; 32] =
                self.unseal(LOOKUP_ROW, sealed.clone())?.try_into().map_err(|_| StoreError::WrongKey)?;
            self.lookup = Hmac::new_from_slice(&secret).map_err(|_| StoreError::WrongKey)?;
            self.lookup_secret = SecretBox::new(secret.into());
        }
        Ok(self)
    }

    /// Seals this lookup key with the `new` keys, so that it survives a rotation of the root key.
    pub fn seal_lookup_key_with(&self, new: &Self) -> Result<Vec<u8>, StoreError> {
        new.seal(LOOKUP_ROW, self.lookup_secret.expose_secret().to_vec())
    }

    /// Encrypts `bytes` in place, and puts a random nonce before them. The row's key, `row`, is authenticated too, so a
    /// sealed value cannot be moved to another row.
    pub fn seal(&self, row: &[u8], mut bytes: Vec<u8>) -> Result<Vec<u8>, StoreError> {
        let nonce: [u8; NONCE_BYTES] = rand::random();
        bytes.reserve_exact(SEAL_BYTES);
        let sealed = self.cipher.encrypt_in_place(&nonce.into(), row, &mut bytes);
        sealed.map_err(|_| StoreError::Database("a record is too large to seal".to_owned()))?;
        bytes.splice(..0, nonce);
        Ok(bytes)
    }

    /// Decrypts a value that [`DerivedKeys::seal`] made for the same `row`.
    pub fn unseal(&self, row: &[u8], mut bytes: Vec<u8>) -> Result<Vec<u8>, RecordError> {
        let broken = || RecordError("its seal is broken".to_owned());
        let nonce = XNonce::from(*bytes.first_chunk::<NONCE_BYTES>().ok_or_else(broken)?);
        bytes.drain(..NONCE_BYTES);
        self.cipher.decrypt_in_place(&nonce, row, &mut bytes).map_err(|_| broken())?;
        Ok(bytes)
    }

    /// Returns the database key of an entry: the run's id, a zero byte, and a keyed digest of the entry's name. The
    /// run's id comes first so that the entries of one run are stored close together.
    pub fn entry_row_key(&self, key: &RawKey) -> Vec<u8> {
        let run = key.run.as_deref().unwrap_or_default();
        let digest =
            self.lookup.clone().chain_update(run).chain_update([0]).chain_update(&key.name).finalize().into_bytes();
        run.bytes().chain([0]).chain(digest.into_iter().take(LOOKUP_BYTES)).collect()
    }

    /// Returns the short keyed digest under which an index lists these names. `purpose` says what kind of names they
    /// are. The digest is made with the lookup key, so a rotation of the root key does not change it.
    pub fn index_key(&self, purpose: &str, names: &[&str]) -> Vec<u8> {
        // No run's id starts with a control character, so this text differs from that of every entry's key.
        let mut digest = self.lookup.clone().chain_update([1]).chain_update(purpose);
        for name in names {
            digest = digest.chain_update([0]).chain_update(name);
        }
        digest.finalize().into_bytes().into_iter().take(INDEX_KEY_BYTES).collect()
    }

    /// Returns the head seal: a keyed digest of the audit chain's last line, which only a holder of the root key can
    /// compute.
    pub fn seal_head(&self, last_line: &str) -> Vec<u8> {
        self.head.clone().chain_update(last_line).finalize().into_bytes().to_vec()
    }

    pub fn is_head_seal(&self, last_line: &str, seal: &[u8]) -> bool {
        self.head.clone().chain_update(last_line).verify_slice(seal).is_ok()
    }

    pub fn sign_run(&self, run: &[u8]) -> Vec<u8> {
        self.run_tokens.clone().chain_update(run).finalize().into_bytes().to_vec()
    }

    pub fn verify_run(&self, run: &[u8], signature: &[u8]) -> bool {
        self.run_tokens.clone().chain_update(run).verify_slice(signature).is_ok()
    }
}
