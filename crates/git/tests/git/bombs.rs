//! Tests that a small pack cannot make the gate do an enormous amount of work.

use std::io::Write;

use flate2::write::ZlibEncoder;
use sha2::{Digest, Sha256};

use crate::rig::{Rig, deadline, fault};

fn deflate(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Writes a number as packs do: seven bits to a byte, lowest first, with the top bit set on all but the last byte.
fn varint(number: usize) -> Vec<u8> {
    if number < 0x80 { vec![number as u8] } else { [vec![number as u8 | 0x80], varint(number >> 7)].concat() }
}

/// Returns the start of a pack's entry, for content of at least 16 bytes.
fn entry_header(kind: u8, content: &[u8]) -> Vec<u8> {
    [vec![0x80 | kind << 4 | (content.len() & 0xf) as u8], varint(content.len() >> 4)].concat()
}

#[tokio::test]
async fn a_delta_that_expands_to_a_gigabyte_is_refused() {
    let rig = Rig::empty("sha256");
    rig.agent("commit one");
    let base = vec![0; 1 << 16];
    let base_id = Sha256::digest([b"blob 65536\0", base.as_slice()].concat()).to_vec();
    // The instruction 0x80 copies the whole of the base.
    let delta = [varint(base.len()), varint(1 << 30), vec![0x80; 1 << 14]].concat();
    let entries = [entry_header(3, &base), deflate(&base), entry_header(7, &delta), base_id, deflate(&delta)];
    let mut pack = [b"PACK\0\0\0\x02\0\0\0\x02".to_vec(), entries.concat()].concat();
    pack.extend(Sha256::digest(&pack));
    let clause = fault(rig.receive_with(&["main:refs/heads/main"], "", &[], &pack).await);
    assert!(clause.contains("over limit"), "{clause}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_few_trees_that_name_billions_of_files_are_refused() {
    let rig = Rig::new();
    rig.agent(
        r#"entry="100644 blob $(git rev-parse :base)"
        for level in $(seq 10); do
            tree=$(for n in $(seq 10); do printf '%s\t%0100d\n' "$entry" $n; done | git mktree)
            entry="040000 tree $tree"
        done
        git branch bomb $(git commit-tree -m bomb $tree)"#,
    );
    let quarantine = rig.receive(&["bomb:refs/heads/bomb"]).await.unwrap();
    assert!(fault(quarantine.describe(deadline()).await).contains("too many files"));
}
