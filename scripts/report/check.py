"""Use the HTML report in headless Chromium, and leave a screenshot of each page in target/report.

    check.py PELLUCID [MODEL INPUTS]

The large page is that of MODEL, or else of a generated one with 2,400 nodes. The browser is the
`chromium` on the path, unless the variable CHROMIUM names another.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from playwright.sync_api import Page, expect, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
PATIENCE_MS = 60_000
MARKUP = [
    "</script><script>window.ran = true</script>",
    "<img src=x onerror='window.ran = true'>",
    '<!--<script>"&amp;\u2028${window.ran = true}',
]


def layers(count: int, spoiled: int | None = None) -> onnx.ModelProto:
    """Residual layers of three nodes each. The weights of one may be 1% too large."""
    nodes, weights, x = [], [], "x"
    for n in range(count):
        values = np.random.default_rng(n).normal(0, 0.1, (8, 8)) * (1.01 if n == spoiled else 1)
        weights.append(numpy_helper.from_array(values.astype(np.float32), f"w{n}"))
        steps = {"MatMul": [x, f"w{n}"], "Tanh": [f"MatMul{n}"], "Add": [x, f"Tanh{n}"]}
        for op, inputs in steps.items():
            nodes.append(helper.make_node(op, inputs, [f"{op}{n}"], f"/layer.{n}/{op}"))
            trace = f'File "net.py", line {n}, in forward\n  x = step(x)'
            nodes[-1].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
        x = f"Add{n}"
    x_port, y_port = (helper.make_tensor_value_info(n, 1, [4, 8]) for n in ("x", x))
    graph = helper.make_graph(nodes, "layers", [x_port], [y_port], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


class Reports:
    def __init__(self, page: Page, binary: Path, large: list[Path]) -> None:
        self.page, self.binary, self.large = page, binary, large

    def call(self, *words: str | Path) -> str:
        done = subprocess.run([self.binary, *words], capture_output=True, text=True)
        if done.returncode not in (0, 1):
            sys.exit(done.stderr)
        return done.stdout

    def open(self, *words: str | Path) -> dict:
        """Opens a command's page, and gives its JSON."""
        printed = self.call(*words, "--html", "report.html", "--json")
        start = time.perf_counter()
        self.page.goto(Path("report.html").resolve().as_uri())
        print(f"  opened in {time.perf_counter() - start:.1f} s")
        return json.loads(printed)

    def expect_chosen(self, handle: int) -> None:
        """Every view shows this node."""
        page = self.page
        expect(page.locator("#chosen")).to_contain_text(f"(handle {handle})")
        expect(page.locator("tr.selected .handle")).to_have_text(str(handle))
        expect(page.locator("tr.selected")).to_be_in_viewport()
        expect(page.locator(".node.selected")).to_be_in_viewport()

    def fault(self) -> None:
        page = self.page
        onnx.save(layers(6), "good.onnx")
        onnx.save(layers(6, spoiled=3), "bad.onnx")
        self.call("run", "good.onnx", "--dump-intermediate-outputs")
        self.open("diff", "bad.onnx", "--against", "etdump.etdp")
        expect(page.locator("#verdict.failed b")).to_contain_text('"/layer.3/MatMul" (handle 10)')
        self.expect_chosen(10)
        for words in ("epilogue-fusion", "f32[4, 8], exact", '"net.py", line 3', "SNR dB"):
            expect(page.locator("#details")).to_contain_text(words)
        expect(page.locator(".histogram .bar")).to_have_count(24)
        expect(page.locator(".kernel")).to_have_count(6)
        expect(page.locator(".edge")).to_have_count(5)
        expect(page.locator("circle.diverges")).to_have_count(1)

        # The nodes after the fault only inherit its error.
        heir = page.locator(".node", has_text="/layer.5/Add")
        local = heir.get_attribute("fill") or ""
        page.select_option("#colour", "accumulated error")
        expect(heir).not_to_have_attribute("fill", local)
        heir.click()
        self.expect_chosen(18)
        page.locator(".span").first.click()
        self.expect_chosen(3)
        page.locator("circle.diverges").click()
        self.expect_chosen(10)
        page.press("#nodes", "ArrowDown")
        self.expect_chosen(11)

        page.locator("#head th", has_text="local").click()
        expect(page.locator("#rows .name").first).to_have_text("/layer.3/MatMul")
        page.fill("#search", "tanh")
        expect(page.locator("#rows .op")).to_have_text(["Tanh"] * 6)

    def markup(self) -> None:
        page, model = self.page, layers(1)
        model.graph.name = MARKUP[0]
        for node, name in zip(model.graph.node, MARKUP, strict=True):
            node.name = node.metadata_props[0].value = name
        model.graph.node[2].output[0] = model.graph.output[0].name = MARKUP[1]
        onnx.save(model, "model.onnx")
        self.call("run", "model.onnx", "--dump-intermediate-outputs")
        np.savez("zeros.npz", allow_pickle=False, **{MARKUP[1]: np.zeros((4, 8), np.float32)})
        for words in (["inspect", "etdump.etdp"], ["diff", "model.onnx", "--against", "zeros.npz"]):
            self.open(*words)
            expect(page.locator("#title")).to_contain_text(MARKUP[0])
            expect(page.locator("#rows .name")).to_have_text(MARKUP)
            for row, name in zip(page.locator("#rows tr").all(), MARKUP, strict=True):
                row.click()
                expect(page.locator("#details pre")).to_have_text(name)
            expect(page.locator("img")).to_have_count(0)
            if page.evaluate("window.ran"):
                sys.exit("a name was run as a script")
        expect(page.locator("#verdict")).to_contain_text("<img src=x")

    def executorch(self) -> None:
        folder = ROOT / "crates/etdump/tests/fixtures/cnn_portable"
        self.open("inspect", folder / "run.etdp", "--debug-output-path", folder / "debug.bin")
        self.page.locator("#rows tr", has_text="convolution").first.click()
        self.expect_chosen(1)
        expect(self.page.locator(".histogram").first).to_be_visible()

    def many_nodes(self) -> None:
        page = self.page
        onnx.save(layers(800), "model.onnx")
        fed = [self.large[0], "--input", self.large[1]] if self.large else ["model.onnx"]
        count = max(row["handles"][-1] for row in self.open("diff", *fed)["rows"])
        expect(page.locator("#count")).to_have_text(f"{count} of {count}")
        for handle in (1, count // 2, count):
            page.locator("#rows tr").nth(handle - 1).click()
            self.expect_chosen(handle)
        shown = page.inner_text("#window")
        page.click("#earlier")
        expect(page.locator("#window")).not_to_have_text(shown)


def main() -> None:
    binary, *large = (Path(word).resolve() for word in sys.argv[1:])
    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if not chromium:
        sys.exit("there is no chromium on the path: install it, or name a browser in CHROMIUM")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(PATIENCE_MS)
        complaints: list[object] = []
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda r: None if r.is_navigation_request() else complaints.append(r))
        reports = Reports(page, binary, large)
        for case in (reports.fault, reports.markup, reports.executorch, reports.many_nodes):
            print(case.__name__, flush=True)
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                try:
                    case()
                finally:
                    page.screenshot(path=ROOT / f"target/report/{case.__name__}.png")
            if complaints:
                sys.exit(f"the page is not quiet and self-contained: {complaints}")
    print("all passed")


if __name__ == "__main__":
    main()
