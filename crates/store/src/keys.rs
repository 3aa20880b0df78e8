//! The root key, and the keys derived from it: one seals, one hides lookup keys, and four sign run tokens,
//! grants, checkpoints and the end of the chain.

use aws_lc_rs::signature::Ed25519KeyPair;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};
use hkdf::Hkdf;
use hmac::{Hmac, Mac};
use secrecy::{ExposeSecret, SecretBox};
use sha2::Sha256;
use trainstop_core::records::{RawKey, Unreadable};

use crate::StoreError;
use crate::checkpoint::Signer;

const NONCE_BYTES: usize = 24;
const LOOKUP_ROW: &[u8] = b"lookup key";
const LOOKUP_BYTES: usize = 16;

#[derive(Debug)]
pub struct RootKey(SecretBox<[u8; 32]>);

pub(crate) struct Keys {
    cipher: XChaCha20Poly1305,
    lookup: Hmac<Sha256>,
    lookup_secret: SecretBox<[u8; 32]>,
    pub checkpoints: Signer,
    run_tokens: Hmac<Sha256>,
    head: Hmac<Sha256>,
    pub grants: SecretBox<[u8; 32]>,
    /// Kept in the store, to tell a wrong key from a damaged record.
    pub check: [u8; 32],
    /// What a store of format 3 or below keeps in its place. Nobody without the key can pass a later store off as one of those.
    pub check_before_seals: [u8; 32],
}

/// What a store keeps of its keys.
pub(crate) struct Binding {
    pub check: [u8; 32],
    /// Sealed. It is there once the root key has been rotated.
    pub lookup_key: Option<Vec<u8>>,
}

impl RootKey {
    /// Reads 32 bytes of base64. `origin` says where they came from, for the error.
    pub fn parse(text: &str, origin: &str) -> Result<Self, StoreError> {
        let bytes =
            STANDARD.decode(text.trim_start_matches('\u{feff}').trim()).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(|bytes| Self(SecretBox::new(bytes))).ok_or_else(|| StoreError::MalformedKey(origin.to_owned()))
    }

    pub(crate) fn generate_text() -> String {
        STANDARD.encode(rand::random::<[u8; 32]>())
    }
}

impl Keys {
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
            checkpoints: Signer(Ed25519KeyPair::from_seed_unchecked(&derive("checkpoints")?).map_err(|_| unusable())?),
            run_tokens: mac("run tokens")?,
            head: mac("head")?,
            grants: SecretBox::new(derive("grants")?.into()),
            check: derive("check 2")?,
            check_before_seals: derive("check")?,
        })
    }

    /// The keys for a store with this binding, if they are its own.
    pub fn bound_to(mut self, Binding { check, lookup_key }: &Binding) -> Result<Self, StoreError> {
        if ![self.check, self.check_before_seals].contains(check) {
            return Err(StoreError::WrongKey);
        }
        if let Some(sealed) = lookup_key {
            let secret: [u8; 32] = self.open(LOOKUP_ROW, sealed)?.try_into().map_err(|_| StoreError::WrongKey)?;
            (self.lookup, self.lookup_secret) =
                (Hmac::new_from_slice(&secret).map_err(|_| StoreError::WrongKey)?, SecretBox::new(secret.into()));
        }
        Ok(self)
    }

    pub fn lookup_key_under(&self, new: &Self) -> Result<Vec<u8>, StoreError> {
        new.seal(LOOKUP_ROW, self.lookup_secret.expose_secret())
    }

    /// A random nonce, then the ciphertext. `row` is authenticated too, so a value cannot be moved to another row.
    pub fn seal(&self, row: &[u8], plain: &[u8]) -> Result<Vec<u8>, StoreError> {
        let nonce: [u8; NONCE_BYTES] = rand::random();
        let sealed = self.cipher.encrypt(&nonce.into(), Payload { msg: plain, aad: row });
        Ok([&nonce[..], &sealed.map_err(|_| StoreError::Database("a record is too large to seal".to_owned()))?]
            .concat())
    }

    pub fn open(&self, row: &[u8], sealed: &[u8]) -> Result<Vec<u8>, Unreadable> {
        let opened = sealed
            .split_first_chunk::<NONCE_BYTES>()
            .and_then(|(nonce, msg)| self.cipher.decrypt(&XNonce::from(*nonce), Payload { msg, aad: row }).ok());
        opened.ok_or_else(|| Unreadable("its seal is broken".to_owned()))
    }

    /// The run's id, so that a run's entries share pages, then a zero byte and a keyed digest of the name.
    pub fn lookup_key(&self, key: &RawKey) -> Vec<u8> {
        let run = key.run.as_deref().unwrap_or_default();
        let digest =
            self.lookup.clone().chain_update(run).chain_update([0]).chain_update(&key.name).finalize().into_bytes();
        run.bytes().chain([0]).chain(digest.into_iter().take(LOOKUP_BYTES)).collect()
    }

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
