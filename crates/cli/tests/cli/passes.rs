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
