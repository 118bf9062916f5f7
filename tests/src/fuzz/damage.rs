//! Ways to damage bytes, text and zip files.

use std::io::{Cursor, Read, Write};
use std::ops::Range;

use itertools::Itertools;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::dice::Dice;

/// A number near `old`, a small one, or one at the edge of some type.
pub fn number(old: i64, dice: &mut Dice) -> i64 {
    let power = 1i64 << dice.pick(&[8, 12, 16, 20, 24, 30, 31, 31, 32, 32, 33, 48, 61, 62]);
    let edge = dice.pick(&[power, power, power - 1, power + 1, -power, i64::MAX, i64::MIN]);
    let (near, small) = (old.wrapping_add(dice.pick(&[-1, 1])), dice.range(-4..=9));
    dice.pick(&[near, small, small, 0, 1, -1, old.wrapping_neg(), edge, edge, edge])
}

pub fn bytes(bytes: &mut Vec<u8>, dice: &mut Dice) {
    for _ in 0..dice.pick(&[1, 1, 1, 2, 4]) {
        // Headers and directories lie at the ends.
        let Some(anywhere) = dice.index(bytes.len()) else { return };
        let at = dice.pick(&[anywhere, anywhere, anywhere % 128, bytes.len() - 1 - anywhere % 256]);
        let span = at..bytes.len().min(at + dice.pick(&[1, 2, 4, 8]));
        match dice.range(0..=15) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(span)),
            2 => drop(bytes.splice(at..at, bytes[span].to_vec())),
            3 | 4 => {
                let to = dice.range(0..=span.start);
                bytes.copy_within(span, to & !3);
            }
            5..=9 => {
                let word = number(bytes[at].into(), dice).to_le_bytes();
                bytes[span.start & !3..]
                    .iter_mut()
                    .zip(&word[..span.len()])
                    .for_each(|(a, b)| *a = *b);
            }
            10 if bytes[at].is_ascii_digit() => bytes[at] = dice.range(b'0'..=b'9'),
            _ => bytes[at] ^= 1 << dice.range(0..=7),
        }
    }
}

/// Replaces numbers by others and words by the text's own, or drops or repeats a piece.
pub fn text(text: &mut Vec<u8>, dice: &mut Dice) {
    for _ in 0..dice.pick(&[1, 1, 1, 2, 3]) {
        let in_word = |at: &usize| text[*at].is_ascii_alphanumeric() || text[*at] == b'_';
        let runs = (0..text.len()).chunk_by(in_word);
        let span =
            |mut run: itertools::Group<_, _, _>| run.next().map(|at| at..at + 1 + run.count());
        let words = runs.into_iter().filter(|run| run.0).filter_map(|run| span(run.1));
        let (numbers, names): (Vec<Range<usize>>, Vec<_>) =
            words.partition(|word| text[word.start].is_ascii_digit());
        if numbers.is_empty() || names.is_empty() {
            return bytes(text, dice);
        }
        let (name, other, digits) = (dice.pick(&names), dice.pick(&names), dice.pick(&numbers));
        let piece = name.start..text.len().min(name.start + dice.range(1..=40));
        let (span, new) = match dice.range(0..=11) {
            0..=5 => {
                let old = String::from_utf8_lossy(&text[digits.clone()]).parse().unwrap_or(0);
                (digits, number(old, dice).to_string().into_bytes())
            }
            6..=8 => {
                // A word that stands in a like place is more often understood.
                let before = |word: &Range<usize>| &text[word.start.saturating_sub(5)..word.start];
                let alike = names.iter().filter(|word| before(word) == before(&name)).collect_vec();
                (name.clone(), text[dice.pick(&alike).clone()].to_vec())
            }
            9 => (name, text[other].to_vec()),
            10 => (piece, Vec::new()),
            _ => (piece.clone(), text[piece].repeat(dice.pick(&[2, 2, 3000]))),
        };
        text.splice(span, new);
    }
}

/// Damages one member of a zip file, and packs it again with checksums that are right.
pub fn member(
    archive: &[u8],
    dice: &mut Dice,
    weight: impl Fn(&str) -> usize,
    damage: impl Fn(&mut Vec<u8>, &mut Dice),
) -> zip::result::ZipResult<Vec<u8>> {
    let mut old = ZipArchive::new(Cursor::new(archive))?;
    let names: Vec<_> = old.file_names().map_ok(String::from).try_collect()?;
    let victim = dice.pick(&names.iter().flat_map(|name| vec![name; weight(name)]).collect_vec());
    let mut new = ZipWriter::new(Cursor::new(Vec::new()));
    for name in &names {
        if name != victim {
            new.raw_copy_file(old.by_name(name)?)?;
        } else if dice.chance(0.97) {
            let mut contents = Vec::new();
            old.by_name(name)?.read_to_end(&mut contents)?;
            damage(&mut contents, dice);
            let deflate = contents.len() < 2000 && dice.flag();
            let method =
                if deflate { CompressionMethod::Deflated } else { CompressionMethod::Stored };
            new.start_file(name, SimpleFileOptions::default().compression_method(method))?;
            new.write_all(&contents)?;
        }
    }
    Ok(new.finish()?.into_inner())
}
