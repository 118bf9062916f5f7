//! The environment variables reach a program that embeds pellucid, with no help from it.

use std::process::Command;

use regex::Regex;

struct Outcome {
    status: Option<i32>,
    stdout: String,
    log: String,
}

fn digits(variables: &[(&str, &str)], arguments: &[&str]) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_digits"));
    let output = command.env_clear().envs(variables.iter().copied()).args(arguments).output();
    let (output, text) = (output.unwrap(), |bytes| String::from_utf8(bytes).unwrap());
    Outcome { status: output.status.code(), stdout: text(output.stdout), log: text(output.stderr) }
}

/// The rewrites of each run, all of which must have read the digits right.
fn rewrites(variables: &[(&str, &str)], arguments: &[&str]) -> Vec<usize> {
    let Outcome { status, stdout, log } = digits(variables, arguments);
    assert_eq!((status, &*log), (Some(0), ""));
    let count = |line: &str| {
        let rest = line.strip_prefix("[0, 1, 2, 3, 4, 5, 6, 7, 8, 9] with ").expect(line);
        rest.split(' ').next().unwrap().parse().unwrap()
    };
    stdout.lines().filter(|line| line.starts_with('[')).map(count).collect()
}

fn log(filter: &str, variables: &[(&str, &str)]) -> String {
    let outcome = digits(&[variables, &[("PELLUCID_LOG", filter)]].concat(), &[]);
    assert_eq!(outcome.status, Some(0), "{}", outcome.log);
    outcome.log
}

/// The distinct levels and names of a log, such as `DUMP executor`.
fn sources(log: &str) -> Vec<String> {
    let prefix = Regex::new(r"^\[((DUMP|UPDATE|DEBUG) [a-z-]+) \w+\.rs:\d+\] ").unwrap();
    let sources = log.lines().map(|line| prefix.captures(line).expect(line)[1].to_owned());
    sources.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

fn passes_that_rewrote(variables: &[(&str, &str)]) -> Vec<String> {
    let updates = log(">*", variables);
    let updates = updates.lines().filter(|line| line.contains("] rewrite "));
    updates.map(|line| line.split(' ').nth(1).unwrap().to_owned()).collect()
}

#[test]
fn optimize_takes_each_spelling() {
    let all = rewrites(&[], &[]);
    assert!(all[0] > 0);
    for off in ["0", "false", "OFF", "No"] {
        assert_eq!(rewrites(&[("PELLUCID_OPTIMIZE", off)], &[]), [0], "{off}");
    }
    for on in ["1", "True", "on", "YES", ""] {
        assert_eq!(rewrites(&[("PELLUCID_OPTIMIZE", on)], &[]), all, "{on}");
    }
}

#[test]
fn the_threads_setting_beats_the_environment() {
    let counts = rewrites(&[("PELLUCID_OPTIMIZE", "on")], &["--compare"]);
    assert!(matches!(counts[..], [on, 0] if on > 0), "{counts:?}");
}

#[test]
fn passes_keeps_or_removes_the_named_ones() {
    let named = |pass: &String| pass == "constant-folding" || pass == "epilogue-fusion";
    let mut only = passes_that_rewrote(&[("PELLUCID_PASSES", "constant-folding,epilogue-fusion")]);
    only.dedup();
    assert_eq!(only, ["constant-folding", "epilogue-fusion"]);
    let rest = passes_that_rewrote(&[("PELLUCID_PASSES", "-constant-folding,-epilogue-fusion")]);
    assert!(!rest.is_empty() && !rest.iter().any(named), "{rest:?}");
}

#[test]
fn opt_limit_counts_in_all_or_for_each_pass() {
    assert_eq!(rewrites(&[("PELLUCID_OPT_LIMIT", "0")], &[]), [0]);
    assert_eq!(rewrites(&[("PELLUCID_OPT_LIMIT", "3")], &[]), [3]);
    let passes = passes_that_rewrote(&[("PELLUCID_OPT_LIMIT", "fold-scales=1:epilogue-fusion=2")]);
    let count = |name| passes.iter().filter(|pass| *pass == name).count();
    assert_eq!((count("fold-scales"), count("epilogue-fusion")), (1, 2));
    assert!(passes.len() > 3);
}

#[test]
fn a_compilation_logs_each_setting_with_its_origin() {
    let settings = [
        ("PELLUCID_OPTIMIZE", "optimize", "false"),
        ("PELLUCID_PASSES", "passes", "-views"),
        ("PELLUCID_OPT_LIMIT", "limit", "7"),
        ("PELLUCID_THREADS", "threads", "3"),
        ("PELLUCID_ISA", "isa", "portable"),
    ];
    let set = log(">>executor", &settings.map(|(variable, _, value)| (variable, value)));
    for (variable, name, value) in settings {
        assert!(set.contains(&format!("{name}={value} (from {variable})")), "{set}");
    }
    assert_eq!(log(">>executor", &[]).matches("(from the default)").count(), settings.len());
}

#[test]
fn arrows_raise_the_level_of_the_named_logs_alone() {
    assert_eq!(sources(&log("fold-scales", &[])), ["DUMP fold-scales"]);
    assert_eq!(
        sources(&log(">fold-scales:executor", &[])),
        ["DUMP executor", "DUMP fold-scales", "UPDATE fold-scales"]
    );
    let everything = sources(&log(">>*", &[]));
    for source in ["DEBUG executor", "DEBUG codegen", "DEBUG reduction-fusion", "DUMP dead-code"] {
        assert!(everything.iter().any(|found| found == source), "{source}: {everything:?}");
    }
}

#[test]
fn the_log_names_operators_and_shows_cranelift_ir() {
    let fusion = log(">epilogue-fusion", &[]);
    assert!(Regex::new(r"\] rewrite \d+: .*Conv@1, .*Relu@3").unwrap().is_match(&fusion));
    assert!(log(">>codegen", &[]).contains("block0("));
}

#[test]
fn rewrites_are_numbered_alike_in_every_process() {
    let first = log(">*", &[]);
    assert!(first.contains("] rewrite 1: "));
    (0..3).for_each(|_| assert!(log(">*", &[]) == first));
}

#[test]
fn a_bad_value_is_an_error_that_names_the_variable_and_the_choices() {
    for (variable, value, choice) in [
        ("PELLUCID_OPTIMIZE", "maybe", "false, off or no"),
        ("PELLUCID_PASSES", "-fusion", "epilogue-fusion"),
        ("PELLUCID_PASSES", "views,-casts", "`-a,-b`"),
        ("PELLUCID_OPT_LIMIT", "-1", "`a=N:b=M`"),
        ("PELLUCID_OPT_LIMIT", "views=ten", "`a=N:b=M`"),
        ("PELLUCID_OPT_LIMIT", "fusion=1", "epilogue-fusion"),
        ("PELLUCID_LOG", ">fusion", "executor, codegen, *"),
        ("PELLUCID_THREADS", "0", "from 1 to"),
        ("PELLUCID_THREADS", "two", "from 1 to"),
        ("PELLUCID_ISA", "sse2", "avx512"),
    ] {
        let Outcome { status, stdout, log } = digits(&[(variable, value)], &[]);
        assert_eq!((status, &*stdout), (Some(2), ""), "{variable}={value}");
        assert!(log.starts_with(&format!("error: {variable}: ")) && log.contains(choice), "{log}");
    }
}
