use std::path::Path;
use std::{fs, iter};

use tempfile::NamedTempFile;
use twinhal::{Device, Platform};
use twinhal_conformance::{Case, Outcome, cases, skip};
use twinhal_mock::Simulator;
use twinhal_mock::testing::sweep;

#[expect(dead_code, reason = "its command line is not used here")]
#[path = "../../grep/main.rs"]
mod example;

pub(super) const CASES: &[Case] = cases![
    edge_cases_count_as_in_grep,
    random_texts_count_as_the_definition_says,
    a_match_is_found_at_every_place_around_the_end_of_a_chunk,
    a_line_longer_than_the_devices_memory_counts_once,
    a_pattern_longer_than_a_threads_segment_is_found,
    a_file_that_claims_to_be_empty_is_read_to_its_end,
    a_directory_or_a_missing_file_is_an_error_that_names_it,
    a_failure_of_any_call_gives_an_error_or_the_right_count,
];

/// The definition, with no automaton and no chunks.
fn reference(pattern: &[u8], text: &[u8]) -> u64 {
    let contains = |line: &[u8], string: &[u8]| {
        string.is_empty() || line.windows(string.len()).any(|window| window == string)
    };
    let matches = |line: &&[u8]| pattern.split(|&b| b == b'\n').any(|it| contains(line, it));
    text.split_inclusive(|&byte| byte == b'\n').filter(matches).count() as u64
}

#[track_caller]
fn count(device: &impl Device, pattern: &[u8], text: &[u8]) -> u64 {
    let file = NamedTempFile::new().expect("a temporary file");
    fs::write(&file, text).expect("room for it");
    example::grep(device, pattern, file.path()).expect("the search works")
}

/// A simulated device with so little memory that a chunk is 8 KiB.
fn tiny_device() -> twinhal::Result<impl Device> {
    Simulator::builder().memory(64 << 10).build().open(0)
}

/// The counts are those of GNU grep.
fn edge_cases_count_as_in_grep(device: &impl Device) -> Outcome {
    let table: [(&[u8], &[u8], u64); 14] = [
        (b"a", b"", 0),
        (b"", b"", 0),
        (b"", b"\n", 1),
        (b"", b"a\n\nb", 3),
        (b"a", b"a", 1),
        (b"a", b"aaa\nb\nba", 2),
        (b"ab", b"a\nb\n", 0),
        (b"b\nc", b"ab\ncd\nx\nbc\n", 3),
        (b"b\n", b"x\ny\n", 2),
        (b"abcd\nbc", b"abce\n", 1),
        (b"aab", b"aaab\n", 1),
        (b"a.", b"ab\na.\n", 1),
        (b"\xff\xfe", b"\0\xff\xfe\0\n\xff\0\xfe\n", 1),
        (b"a\r", b"a\r\na\n", 1),
    ];
    for (pattern, text, expected) in table {
        let counts = (count(device, pattern, text), reference(pattern, text));
        assert_eq!(counts, (expected, expected), "{pattern:?} in {text:?}");
    }
    Ok(())
}

fn random_texts_count_as_the_definition_says(device: &impl Device) -> Outcome {
    let (tiny, mut random) = (tiny_device()?, fastrand::Rng::with_seed(1));
    for round in 0..40 {
        let mut letters = |len, line| -> Vec<u8> {
            let len = random.usize(..len);
            let letter =
                || if random.u32(..line) == 0 { b'\n' } else { b"ab\0"[random.usize(..3)] };
            iter::repeat_with(letter).take(len).collect()
        };
        let (pattern, text) = (letters(14, 10), letters(30_000, [2, 50, 3000, 20_000][round % 4]));
        let counts = [count(device, &pattern, &text), count(&tiny, &pattern, &text)];
        assert_eq!(counts, [reference(&pattern, &text); 2], "round {round}");
    }
    Ok(())
}

fn a_match_is_found_at_every_place_around_the_end_of_a_chunk(_: &impl Device) -> Outcome {
    let tiny = tiny_device()?;
    for before in (8 << 10) - 7..=8 << 10 {
        let text = [&vec![b'x'; before][..], b"needle\nneedle"].concat();
        assert_eq!(count(&tiny, b"needle", &text), 2, "after {before} bytes");
    }
    Ok(())
}

fn a_line_longer_than_the_devices_memory_counts_once(_: &impl Device) -> Outcome {
    let filler = &vec![b'x'; 70_000][..];
    let text = [b"hit", filler, b"hit", filler, b"\n", filler, b"\nhit", filler].concat();
    assert_eq!(count(&tiny_device()?, b"hit", &text), 2);
    Ok(())
}

fn a_pattern_longer_than_a_threads_segment_is_found(device: &impl Device) -> Outcome {
    let pattern = [&vec![b'a'; 3000][..], b"b"].concat();
    let text = [&pattern[1..], b"\n", &vec![b'a'; 5000], &pattern, b"\n"].concat();
    assert_eq!(count(device, &pattern, &text), 1);
    Ok(())
}

fn a_file_that_claims_to_be_empty_is_read_to_its_end(device: &impl Device) -> Outcome {
    let path = Path::new("/proc/self/status");
    if !path.exists() {
        return skip("this system has no /proc");
    }
    assert_eq!(example::grep(device, b"TracerPid:", path).expect("the search works"), 1);
    Ok(())
}

fn a_directory_or_a_missing_file_is_an_error_that_names_it(device: &impl Device) -> Outcome {
    let directory = tempfile::tempdir()?;
    for path in [directory.path(), &directory.path().join("absent")] {
        let error = example::grep(device, b"a", path).expect_err("it cannot be read");
        assert!(error.to_string().starts_with(&path.display().to_string()), "{error}");
    }
    Ok(())
}

fn a_failure_of_any_call_gives_an_error_or_the_right_count(device: &impl Device) -> Outcome {
    let file = NamedTempFile::new()?;
    fs::write(&file, "hit\nmiss\nhit\n")?;
    let calls = sweep(device, |device| {
        example::grep(device, b"hit", file.path()).map(|lines| assert_eq!(lines, 2))
    })?;
    assert!(calls > 10);
    Ok(())
}
