//! The table of operators in the documentation is the code's.

use std::{env, fs};

use itertools::Itertools;
use pellucid_lower::{LAST_OPSET, operators};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operators.md");
const MARK: &str = "<!-- The rest is generated: BLESS=1 cargo test operator_table -->\n";

/// A section for each domain.
fn tables() -> String {
    let domains = operators().chunk_by(|op| op.domain);
    let sections = domains.into_iter().map(|(domain, operators)| {
        let (title, first) = match domain {
            "" => (format!("The default domain, up to opset {LAST_OPSET}"), 7),
            _ => (format!("The domain `{domain}`"), 1),
        };
        let rows = operators.map(|op| {
            let backend = if op.host { "`Host`" } else { "compiled" };
            format!("| {} | {} | {backend} |\n", op.name, op.since.max(first))
        });
        let head = "| operator | first opset | runs as |\n| --- | --- | --- |";
        format!("\n## {title}\n\n{head}\n{}", rows.format(""))
    });
    sections.collect()
}

#[test]
fn the_operator_table_is_current() {
    let page = fs::read_to_string(PAGE).unwrap().replace("\r\n", "\n");
    let (prose, found) = page.split_once(MARK).unwrap();
    match env::var_os("BLESS") {
        Some(_) => fs::write(PAGE, [prose, MARK, &tables()].concat()).unwrap(),
        None => assert!(found == tables(), "docs/operators.md is stale\n{MARK}"),
    }
}
