//! Tests both scrubbers on the spellings of a secret, and the stream's on random ways of cutting it into chunks.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use bytes::Bytes;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::Scrubber;

const TOKEN: &str = "ghp_Zq7x0PLm4Tt9???>>>VwB2nK8sYd1Ae6Hj3Uc5";
const SECRETS: [&str; 6] = [TOKEN, "hunter2!", r#"Zq/"+u%25 \x"#, "line\none\ttwo", "é-pass😀word", "Zq7x0PLm"];
const FILLERS: [&[u8]; 8] = [b" ", b"\n\n", b"\xff\xfe", b"\\\\\\\" ", b"%2F%", b"\\u00e9", b"ghp_Zq7,", b"word"];

fn scrubber_of(secrets: &[&str]) -> Scrubber {
    let mut scrubber = Scrubber::default();
    for secret in secrets {
        scrubber.add(&(*secret).into());
    }
    scrubber
}

/// Returns the secret with each of its characters plain or escaped at random.
fn spelling_of(secret: &str, rng: &mut StdRng) -> String {
    let mut spelled = String::new();
    for character in secret.chars() {
        let backslashes = "\\".repeat(1 << rng.random_range(0..4));
        match (rng.random_range(0..6), character) {
            (0, _) => spelled.extend(character.to_string().bytes().map(|byte| format!("%{byte:02X}"))),
            (1, _) => spelled
                .extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("{backslashes}u{unit:04x}"))),
            (2, '\n') => spelled.extend([&backslashes, "n"]),
            (2, '/' | '"') => spelled.extend([backslashes, character.into()]),
            _ => spelled.push(character),
        }
    }
    spelled
}

fn streamed(scrubber: &Scrubber, mut text: &[u8], mut chunk_bytes: impl FnMut() -> usize) -> Vec<u8> {
    let (mut stream, mut output) = (scrubber.clone().into_stream(), Vec::new());
    while !text.is_empty() {
        let (chunk, rest) = text.split_at(chunk_bytes().min(text.len()));
        output.extend(stream.push(Bytes::copy_from_slice(chunk)));
        text = rest;
    }
    output.extend(stream.finish());
    output
}

#[test]
fn every_spelling_of_a_secret_is_removed_however_the_stream_is_cut() {
    for seed in 0..400 {
        let mut rng = StdRng::seed_from_u64(seed);
        let secrets = Vec::from_iter((0..rng.random_range(1..4)).map(|_| *SECRETS.choose(&mut rng).unwrap()));
        let (mut text, mut overwritten, mut replaced) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..12 {
            let filler = FILLERS.choose(&mut rng).unwrap();
            for output in [&mut text, &mut overwritten, &mut replaced] {
                output.extend_from_slice(filler);
            }
            if rng.random() {
                let spelled = spelling_of(secrets.choose(&mut rng).unwrap(), &mut rng);
                text.extend(spelled.bytes());
                overwritten.extend(format!("{:*<1$}", "[secret]", spelled.len()).bytes());
                replaced.extend(b"[secret]");
            }
        }
        let scrubber = scrubber_of(&secrets);
        assert_eq!(scrubber.bytes(text.clone()), replaced, "seed {seed}: {}", text.escape_ascii());
        for most in [1, 7, 100, 10_000] {
            let output = streamed(&scrubber, &text, || rng.random_range(0..=most));
            assert_eq!(output, overwritten, "seed {seed}: {}", text.escape_ascii());
        }
    }
}

#[test]
fn secrets_in_a_word_that_is_too_long_to_hold_back_are_overwritten_the_same_way() {
    let scrubber = scrubber_of(&["abcdefghij", "ghijklmnop"]);
    let text = "abcdefghijklmnop-abcdefghijabcdefghij-".repeat(40);
    let expected = "[secret]********-[secret]**[secret]**-".repeat(40);
    for chunk_bytes in 1..40 {
        assert_eq!(streamed(&scrubber, text.as_bytes(), || chunk_bytes), expected.as_bytes());
    }
}

#[test]
fn a_secret_is_found_at_any_offset_inside_base64() {
    let scrubber = scrubber_of(&[TOKEN]);
    for alphabet in [STANDARD, URL_SAFE] {
        for (before, after) in ["", "u:", "us:", "use:"].into_iter().flat_map(|user| [(user, ""), (user, "@host")]) {
            let left = scrubber.text(alphabet.encode([before, TOKEN, after].concat()));
            let (start, end) = left.split_once("[secret]").unwrap();
            assert!(start.len() <= (before.len() * 8).div_ceil(6), "{left}");
            assert!(end.trim_end_matches('=').len() <= (after.len() * 8).div_ceil(6) + 1, "{left}");
        }
    }
}

#[test]
fn a_secret_in_utf_16_or_utf_32_is_overwritten_in_that_encoding() {
    let scrubber = scrubber_of(&[TOKEN]);
    let encodings: [fn(u8) -> Vec<u8>; 3] = [|byte| vec![byte, 0], |byte| vec![0, byte], |byte| vec![byte, 0, 0, 0]];
    for encode in encodings {
        let encoded = |secret: &str| Vec::from_iter(format!("key: {secret}, again: {secret}").bytes().flat_map(encode));
        let expected = encoded(&format!("{:*<1$}", "[secret]", TOKEN.len()));
        assert_eq!(scrubber.bytes(encoded(TOKEN)), expected);
        for chunk_bytes in 1..12 {
            assert_eq!(streamed(&scrubber, &encoded(TOKEN), || chunk_bytes), expected);
        }
    }
    assert_eq!(scrubber.into_stream().push(b"a\0\0\0\0".as_slice().into()).len(), 5);
}

#[test]
fn an_event_is_passed_on_at_once() {
    let mut stream = scrubber_of(&[TOKEN]).into_stream();
    for event in ["data: ghp_Zq7\n\n", "{\"done\":true}", "100%\r\n"] {
        assert_eq!(stream.push(event.into()), event);
    }
}

#[test]
fn what_is_held_back_does_not_tell_whether_a_guess_at_the_secret_is_right() {
    for guess in ["key: ghp_Z", "key: ghp_Y"] {
        assert_eq!(scrubber_of(&[TOKEN]).into_stream().push(guess.into()), "key: ");
    }
}

#[test]
fn an_endless_word_is_not_held_back() {
    let mut stream = scrubber_of(&[TOKEN]).into_stream();
    let passed: usize = (0..100).map(|_| stream.push(vec![b'a'; 1000].into()).len()).sum();
    assert!(passed >= 100_000 - 56 * TOKEN.len());
    assert_eq!(passed + stream.finish().len(), 100_000);
}

#[test]
fn a_stream_with_no_secrets_is_passed_on_as_it_is() {
    assert_eq!(Scrubber::default().into_stream().push("word".into()), "word");
}
