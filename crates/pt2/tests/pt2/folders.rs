//! The backend-test folders of `../cases`, which pass, and of `../guards`, whose inputs are refused.

use pellucid::{BackendTest, Options, TestFailure};

type Check = fn(&BackendTest) -> Result<(), TestFailure>;

const WAYS: [Check; 3] = [
    |test| test.check(&Options::new().optimize(true)),
    |test| test.check(&Options::new().optimize(false)),
    BackendTest::check_reference,
];

fn find(folder: &str) -> Vec<BackendTest> {
    BackendTest::find(format!("{}/tests/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn cases_pass_optimized_unoptimized_and_interpreted() {
    let (tests, mut failures) = (find("cases"), Vec::new());
    for test in &tests {
        for (way, check) in WAYS.iter().enumerate() {
            failures.extend(check(test).err().map(|e| format!("{:?}, {way}: {e}", test.folder())));
        }
    }
    assert!(!tests.is_empty() && failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn an_input_that_breaks_a_guard_is_refused_with_the_guard() {
    for (name, guard) in [
        ("branch_on_size", "x.size()[0] to be at least 5, found 3"),
        ("split_drops_tail", "((1 + L['x'].size()[0]) // 2) == 3"),
    ] {
        for check in WAYS {
            let failure = check(&find(&format!("guards/{name}"))[0]).unwrap_err();
            assert!(matches!(failure, TestFailure::Error(_)), "{failure}");
            assert!(failure.to_string().contains(guard), "{failure}");
        }
    }
}

#[test]
fn every_operator_of_core_aten_has_a_rule() {
    let (known, core) = (pellucid_pt2::operators(), include_str!("../fixtures/core.txt"));
    let has_rule = |name: &str| known.contains(&name.trim_end_matches('_'));
    let missing = Vec::from_iter(core.split_whitespace().filter(|name| !has_rule(name)));
    assert!(core.contains("convolution") && missing.is_empty(), "{missing:?}");
}
