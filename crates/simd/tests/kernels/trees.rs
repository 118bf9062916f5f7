use pellucid_simd::*;

use crate::harness::*;

#[test]
fn each_sample_takes_its_own_way() {
    let mut random = Random(12);
    for _ in 0..100 {
        let (samples, trees) = (random.pick(&[0, 1, 5, 70]), random.pick(&[0, 1, 8, 13, 300]));
        let (width, count, depth) = (1 + random.below(9), 2 + random.below(60), random.below(20));
        let fork = |at: usize| match random.below(4) {
            0 => Fork { column: 0, next: at as u32, threshold: i32::MAX },
            _ => Fork {
                column: random.below(width) as u32,
                next: random.below(count - 1) as u32,
                threshold: random.below(5) as i32 - 2,
            },
        };
        let forks: Vec<_> = (0..count).map(fork).collect();
        let roots: Vec<_> = (0..trees).map(|_| random.below(count) as u32).collect();
        let keys: Vec<_> =
            (0..samples * width).map(|_| random.pick(&[-2, 0, 1, i32::MAX])).collect();
        let end = |index: usize| {
            (0..depth).fold(roots[index % trees], |at, _| {
                let Fork { column, next, threshold } = forks[at as usize];
                next + u32::from(keys[index / trees * width + column as usize] > threshold)
            })
        };
        let expected: Vec<_> = (0..samples * trees).map(end).collect();
        let forest = Forest::new(forks.clone(), &roots, depth).unwrap();
        for (threads, place) in RUNS {
            let (keys, out) =
                (Guarded::new(&keys, place), Guarded::new(&vec![7; samples * trees], place));
            let job = Descent::new(&forest, keys.ptr, [samples, width], out.ptr, threads).unwrap();
            assert_eq!(
                run(&job, [samples, trees], |row, col| out.get(row * trees + col)),
                expected
            );
        }
    }
}

#[test]
fn no_way_leads_out() {
    let fork = |column, next| Fork { column, next, threshold: 0i64 };
    assert!(Forest::new(vec![fork(0, 0), fork(0, 1)], &[0], 2).is_none());
    assert!(Forest::new(vec![fork(0, 0), fork(0, 0)], &[2], 2).is_none());
    let forest = Forest::new(vec![fork(3, 0), fork(0, 0)], &[0], 2).unwrap();
    assert!(Descent::new(&forest, std::ptr::null(), [1, 3], std::ptr::null_mut(), 1).is_none());
}
