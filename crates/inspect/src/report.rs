//! The self-contained HTML page. Its script, in `report/`, draws everything from one JSON value.

use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use serde_json::json;

use crate::error::write_file;
use crate::{Block, Comparison, InspectError, Summary};

const PAGE: &str = concat!(
    include_str!("../report/page.html"),
    "<style>\n",
    include_str!("../report/style.css"),
    "</style>\n<script>\n/* dagre\n",
    include_str!("../report/vendor/dagre.LICENSE"),
    "*/\n",
    include_str!("../report/vendor/dagre-3.1.5.min.js"),
    "</script>\n<script>\n\"use strict\";\n",
    include_str!("../report/elements.js"),
    include_str!("../report/names.js"),
    include_str!("../report/model.js"),
    include_str!("../report/selection.js"),
    include_str!("../report/table.js"),
    include_str!("../report/tabs.js"),
    include_str!("../report/explanations.js"),
    include_str!("../report/graph.js"),
    include_str!("../report/charts.js"),
    include_str!("../report/details.js"),
    include_str!("../report/findings.js"),
    include_str!("../report/start.js"),
    "</script>\n",
);

/// The page opens on the block `main`.
fn page(blocks: &[Block], main: Option<usize>, comparison: Option<&Comparison>) -> String {
    // Blocks mostly share one plan, which is then written once.
    let address = |block: &&Block| block.manifest.as_ref().map(Arc::as_ptr);
    let owners = blocks.iter().unique_by(address).collect_vec();
    let plan = |block: &&Block| json!({"manifest": block.manifest, "profile": block.profile, "foreign": block.is_foreign});
    let plan_of = |block| owners.iter().position(|owner| address(owner) == address(&block));
    let data = json!({
        "blocks": blocks,
        "main": main,
        "plans": owners.iter().map(plan).collect_vec(),
        "plan_of": blocks.iter().map(plan_of).collect_vec(),
        "comparison": comparison,
    });
    // With no `<` left, nothing in a name can end the element that holds the data.
    let data = data.to_string().replace('<', "\\u003c");
    format!(
        "{PAGE}<script type=\"application/json\" id=\"data\">{data}</script>\n\
         <script>start(JSON.parse(document.getElementById(\"data\").textContent));</script>\n"
    )
}

impl Summary {
    /// One self-contained page that shows each block.
    pub fn to_html(&self) -> String {
        page(&self.blocks, self.main_block(), None)
    }

    /// Writes [`to_html`](Self::to_html) to a file.
    pub fn save_html(&self, path: impl AsRef<Path>) -> Result<(), InspectError> {
        write_file(path.as_ref(), &self.to_html())
    }
}

impl Comparison {
    /// One self-contained page that shows the graph, coloured by error.
    pub fn to_html(&self) -> String {
        page(std::slice::from_ref(&self.block), Some(0), Some(self))
    }

    /// Writes [`to_html`](Self::to_html) to a file.
    pub fn save_html(&self, path: impl AsRef<Path>) -> Result<(), InspectError> {
        write_file(path.as_ref(), &self.to_html())
    }
}
