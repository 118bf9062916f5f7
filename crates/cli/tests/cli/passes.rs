//! `pellucid passes`.

use crate::support::Folder;

#[test]
fn each_pass_is_listed_with_its_description() {
    let folder = Folder::new();
    let (text, json) = (folder.run("passes").exits(0), folder.run("passes --json").exits(0).json());
    let passes = json.as_array().unwrap();
    assert_eq!(passes.len(), pellucid::passes().len());
    assert_eq!(passes.len(), text.stdout.lines().count());
    for (pass, line) in passes.iter().zip(text.stdout.lines()) {
        assert!(line.starts_with(pass["name"].as_str().unwrap()), "{line}");
        assert!(line.ends_with(pass["description"].as_str().unwrap()), "{line}");
    }
}

#[test]
fn an_unknown_pass_is_refused_with_the_choices() {
    let folder = Folder::new();
    folder.run("show --passes -fusion").fails_with(&["--passes", "\"fusion\"", "epilogue-fusion"]);
    folder.run("show --opt-limit fusion=1").fails_with(&["--opt-limit", "epilogue-fusion"]);
}

#[test]
fn the_manual_lists_each_pass() {
    const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/passes.md");
    const HEADER: &str = "| pass | what it does |\n| --- | --- |\n";
    let page = std::fs::read_to_string(PAGE).unwrap().replace('\r', "");
    let (before, table) = page.split_once(HEADER).unwrap();
    let after: String =
        table.split_inclusive('\n').skip_while(|row| row.starts_with('|')).collect();
    let row = |pass: &pellucid::Pass| {
        format!("| `{}` | {} |\n", pass.name, pass.description.replace('|', r"\|"))
    };
    let rows: String = pellucid::passes().iter().map(row).collect();
    let current = [before, HEADER, &rows, &after].concat();
    if std::env::var_os("BLESS").is_some() {
        return std::fs::write(PAGE, current).unwrap();
    }
    assert!(page == current, "docs/passes.md is out of date; run this test with BLESS=1");
}
