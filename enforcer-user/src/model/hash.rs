//! Hashes that are stored, or sent to other daemons, and so must never change.

use std::hash::Hasher;

/// Stands for a class's path, on every broker and through restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PathHash(pub u64);

/// FNV-1a.
pub fn stable_hash(bytes: impl AsRef<[u8]>) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(bytes.as_ref());
    hasher.finish()
}

#[cfg(test)]
mod tests {
    #[test]
    fn hashes_are_those_of_format_1() {
        assert_eq!(super::stable_hash("foobar"), 0x8594_4171_f739_67e8);
    }
}
