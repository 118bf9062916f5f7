//! Seeded mutations of valid dumps. `PELLUCID_FUZZ_CASES` sets their number.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

fn mutate(bytes: &mut Vec<u8>, random: &mut StdRng) {
    let at = random.random_range(0..bytes.len());
    let word = (at & !3)..bytes.len().min((at & !3) + 4);
    match random.random_range(0..16) {
        0 => bytes.truncate(at + 1),
        1..4 => bytes[word].fill([0, 0x7f, 0xff][random.random_range(0..3)]),
        4..7 => bytes.copy_within(word.clone(), random.random_range(0..=word.start) & !3),
        7..10 => bytes[at] = random.random_range(b'0'..=b'9'),
        _ => bytes[at] ^= 1 << random.random_range(0..8),
    }
}

#[test]
fn damaged_dumps_are_read_or_refused_without_a_panic() {
    let mut writer = Writer::default();
    record(&mut writer, &ramp(0.0, 6).reshape(&[2, 3]).unwrap()).unwrap();
    let foreign = ["run.etdp", "debug.bin"].map(|name| fixture("cnn_xnnpack").join(name));
    let seeds = [
        [writer.to_bytes().unwrap(), writer.sink().bytes().unwrap().to_vec()],
        foreign.map(|path| std::fs::read(path).unwrap()),
    ];
    let cases = std::env::var("PELLUCID_FUZZ_CASES").map_or(2000, |count| count.parse().unwrap());
    let mut refused = 0;
    for case in 0..cases {
        let mut random = StdRng::seed_from_u64(case);
        let [mut bytes, buffer] = seeds[case as usize % seeds.len()].clone();
        (0..random.random_range(1..4)).for_each(|_| mutate(&mut bytes, &mut random));
        let read = Dump::from_bytes(&bytes).and_then(|dump| all_tensors(&dump.with_buffer(buffer)));
        refused += u64::from(read.is_err());
    }
    assert!(0 < refused && refused < cases, "{refused} of {cases} were refused");
}
