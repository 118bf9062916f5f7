//! The table of operators in the documentation is the code's.

use std::{env, fs};

use itertools::Itertools;
use pellucid_lower::{LAST_OPSET, operators};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operators.md");
const MARK: &str = "<!-- The rest is generated: BLESS=1 cargo test operator_table -->\n";

fn tables() -> String {
    let (all, host) = (operators().count(), operators().filter(|op| op.host).count());
    let rows = operators().map(|op| {
        let backend = if op.host { "`Host`" } else { "compiled" };
        format!("| {} | {} | {backend} |", op.name, op.since.max(7))
    });
    format!(
        "\n## On sequences\n\n{}\n\n## The domain `com.microsoft`\n\n{}\n\n## The default domain\n\n\
         There are {all} operators, of which {} are compiled. The last opset is {LAST_OPSET}.\n\n\
         | operator | first opset | runs as |\n| --- | --- | --- |\n{}\n",
        pellucid_onnx::SEQUENCE_OPERATORS.iter().map(|op| format!("- {}", op.0)).join("\n"),
        pellucid_onnx::contrib_operators().map(|name| format!("- {name}")).join("\n"),
        all - host,
        rows.format("\n"),
    )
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
