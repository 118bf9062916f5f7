"""Use the HTML report in headless Chromium, and leave screenshots in target/report.

The browser is the `chromium` on the path, unless the variable CHROMIUM names another.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import cases
import models
import onnx
from browser import Report
from playwright.sync_api import expect, sync_playwright

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
PATIENCE_MS = 60_000


def given_or(given: list[Path], made: onnx.ModelProto, path: Path) -> tuple[Path, list[str | Path]]:
    """A model and the flags that feed it."""
    if given:
        return given[0], ["--input", given[1]]
    onnx.save(made, path)
    return path, []


def all_cases(flags: argparse.Namespace, folder: Path) -> dict[str, Callable[[Report], None]]:
    minilm, fed = given_or(flags.minilm, models.encoder(), folder / "encoder.onnx")
    large, large_fed = given_or(flags.large, models.layers(800), folder / "large.onnx")
    return {
        "profile": partial(cases.profile, model=minilm, inputs=fed),
        "fault": partial(cases.fault, model=minilm, inputs=fed),
        "graph": cases.graph,
        "amplifiers": cases.amplifiers,
        "ranking": cases.ranking,
        "not_finite": cases.not_finite,
        "loop": cases.loop,
        "blocks": cases.blocks,
        "executorch": cases.executorch,
        "etrecord": cases.etrecord,
        "markup": cases.markup,
        "many_nodes": partial(cases.many_nodes, model=large, inputs=large_fed),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pellucid", type=os.path.abspath)
    large = "a model of over 2,000 nodes and its inputs, in place of a generated one"
    parser.add_argument("large", nargs="*", type=os.path.abspath, help=large)
    minilm = "MiniLM and its inputs, in place of a generated model with its names"
    parser.add_argument("--minilm", nargs=2, type=os.path.abspath, help=minilm)
    parser.add_argument("--only", action="append", metavar="CASE")
    flags = parser.parse_args()
    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if not chromium:
        sys.exit("there is no chromium on the path: install it, or name a browser in CHROMIUM")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as shared:
        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_page()
        page.set_default_timeout(PATIENCE_MS)
        complaints: list[object] = []
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda r: None if r.is_navigation_request() else complaints.append(r))
        report, known = Report(page, flags.pellucid), all_cases(flags, Path(shared))
        for name in flags.only or known:
            print(name, flush=True)
            page.set_viewport_size({"width": 1280, "height": 720})
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                try:
                    known[name](report)
                finally:
                    report.screenshot(name)
                    if complaints:
                        sys.exit(f"the page is not quiet and self-contained: {complaints}")
    print("all passed")


if __name__ == "__main__":
    main()
