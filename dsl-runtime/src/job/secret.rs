//! What is derived from a job's secret, so that the secret itself is never sent.

use hmac::{Hmac, Mac};
use sha2::Sha256;

pub(super) type Digest = [u8; 32];

/// `purpose` keeps what is derived for one use from serving another.
fn hmac(secret: &[u8], purpose: &str, parts: &[&[u8]]) -> Hmac<Sha256> {
    let mut hmac = Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes a key of any length");
    for part in [purpose.as_bytes()].iter().chain(parts) {
        hmac.update(&(part.len() as u64).to_le_bytes());
        hmac.update(part);
    }
    hmac
}

pub(super) fn derive(secret: &[u8], purpose: &str, parts: &[&[u8]]) -> Digest {
    hmac(secret, purpose, parts).finalize().into_bytes().into()
}

/// Whether [`derive`] gives `digest`. Its time says nothing of the right one.
pub(super) fn verify(secret: &[u8], purpose: &str, parts: &[&[u8]], digest: &Digest) -> bool {
    hmac(secret, purpose, parts).verify_slice(digest).is_ok()
}
