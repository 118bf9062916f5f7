//! `pellucid bench`.

use crate::support::Folder;

#[test]
fn the_report_has_each_figure_and_three_runs_at_least() {
    let line = "bench digits.onnx --input digits.npy --threads 1 --seconds 0 --json";
    let outcome = Folder::new().run(line).exits(0);
    assert_eq!(outcome.stderr, "");
    let report = outcome.json();
    let figure = |name: &str| report[name].as_f64().unwrap_or_else(|| panic!("{name}: {report}"));
    assert_eq!((figure("runs"), figure("compilations")), (3.0, 1.0));
    assert!(figure("load_ms") > 0.0 && figure("first_run_ms") > 0.0);
    assert!(0.0 < figure("min_ms") && figure("min_ms") <= figure("median_ms"));
    assert_eq!(report["peak_rss_mb"].is_number(), cfg!(target_os = "linux"));
}

#[test]
fn the_table_goes_to_standard_output_and_the_notice_does_not() {
    let outcome = Folder::new().run("bench digits.onnx --seconds 0").exits(0);
    assert!(outcome.stdout.contains("median ms") && !outcome.stdout.contains("random"));
    assert!(outcome.stderr.contains("seeded random inputs"));
}

#[test]
fn a_senseless_duration_is_refused() {
    for seconds in ["-1", "nan", "1e99", "soon"] {
        Folder::new().run(&format!("bench --seconds={seconds}")).fails_with(&["--seconds"]);
    }
}
