//! Each pass has a file in `cases`, of graphs that start `== fires: title` or `== declines: title`.
//! A line `with: a,b` lets other passes run too. The snapshot beside it has each resulting graph,
//! or the reasons for leaving it alone. `INSTA_UPDATE=always cargo test` blesses new ones.

use std::fmt::Write;

use itertools::Itertools;
use pellucid_passes::PASSES;

use crate::{logged, optimized, switches};

#[test]
fn each_pass_fires_and_declines() {
    for pass in PASSES.iter().map(|pass| pass.name) {
        let path = format!("{}/tests/passes/cases/{pass}.txt", env!("CARGO_MANIFEST_DIR"));
        let file = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
        assert!(file.contains("== fires: ") && file.contains("== declines: "), "{path}");
        let results = file.split("== ").skip(1).map(|case| run(pass, case)).join("\n");
        insta::with_settings!({
            snapshot_path => "cases", prepend_module_to_snapshot => false, omit_expression => true
        }, { insta::assert_snapshot!(pass, results) });
    }
}

fn run(pass: &str, case: &str) -> String {
    let (title, text) = case.split_once('\n').unwrap();
    let helpers = text.strip_prefix("with: ").and_then(|rest| rest.split_once('\n'));
    let (passes, text) = helpers.map_or((pass.into(), text), |(a, b)| (format!("{pass},{a}"), b));
    let ((program, rewrites), log) = logged(|| optimized(text, &switches(&passes, "")));
    let fired = rewrites.iter().any(|rewrite| rewrite.pass == pass);
    assert_eq!(fired, title.starts_with("fires: "), "{pass} {title}\n{log}");

    let mut result = format!("== {title}\n");
    if fired {
        write!(result, "{}", program.graph).unwrap();
    }
    let suffix = format!(" name={pass:?}");
    let declines = log.lines().filter(|line| !fired && line.contains(": declined "));
    let reasons = declines.filter_map(|line| line.strip_suffix(&suffix)?.rsplit(": ").next());
    reasons.unique().for_each(|reason| writeln!(result, "{reason}").unwrap());
    result
}
