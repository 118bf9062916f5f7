//! The self-contained HTML page. Its script, in `report/`, draws everything from one JSON value.

use std::path::Path;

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
    include_str!("../report/model.js"),
    include_str!("../report/graph.js"),
    include_str!("../report/charts.js"),
    include_str!("../report/panels.js"),
    "</script>\n",
);

fn page(block: Option<&Block>, comparison: Option<&Comparison>) -> String {
    let data = json!({
        "block": block,
        "manifest": block.map(|block| &block.manifest),
        "timeline": block.map(|block| &block.timeline),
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
    /// One self-contained page that shows the last block.
    pub fn to_html(&self) -> String {
        page(self.blocks.last(), None)
    }

    /// Writes [`to_html`](Self::to_html) to a file.
    pub fn save_html(&self, path: impl AsRef<Path>) -> Result<(), InspectError> {
        write_file(path.as_ref(), &self.to_html())
    }
}

impl Comparison {
    /// One self-contained page that shows the graph, coloured by error.
    pub fn to_html(&self) -> String {
        page(Some(&self.block), Some(self))
    }

    /// Writes [`to_html`](Self::to_html) to a file.
    pub fn save_html(&self, path: impl AsRef<Path>) -> Result<(), InspectError> {
        write_file(path.as_ref(), &self.to_html())
    }
}
