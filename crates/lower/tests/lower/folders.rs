//! The backend-test folders of `tests/cases`.

use pellucid::{BackendTest, Options, TestFailure};

fn assert_all_pass(check: impl Fn(&BackendTest) -> Result<(), TestFailure>) {
    let tests = BackendTest::find(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/cases"));
    let tests = tests.unwrap();
    let failure = |test: &BackendTest| Some(format!("{:?}: {}", test.folder(), check(test).err()?));
    let failures: Vec<_> = tests.iter().filter_map(failure).collect();
    assert!(!tests.is_empty() && failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn cases_pass_optimized() {
    assert_all_pass(|test| test.check(&Options::new().optimize(true)));
}

#[test]
fn cases_pass_unoptimized() {
    assert_all_pass(|test| test.check(&Options::new().optimize(false)));
}

#[test]
fn cases_pass_on_the_reference() {
    assert_all_pass(BackendTest::check_reference);
}

/// The expected values are ONNX Runtime's, which a square that is rounded to f16 cannot give.
#[test]
fn halves_overflow_only_where_each_operator_rounds() {
    let tests = BackendTest::find(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/halves"));
    let [test] = &tests.unwrap()[..] else { panic!("expected one case") };
    test.check(&Options::new()).unwrap();
    let rounding = Options::new().passes("-wide-halves".parse().unwrap());
    assert!(test.check(&rounding).is_err());
}
