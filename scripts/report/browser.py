"""A report in the browser, and what the tests ask of it."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from playwright.sync_api import Locator, Page, expect

SCREENSHOTS = Path(__file__).resolve().parents[2] / "target/report"


def require(condition: object, problem: object) -> None:
    if not condition:
        raise AssertionError(problem)


def middle(element: Locator) -> tuple[float, float]:
    box = element.bounding_box()
    if box is None:
        raise AssertionError(f"{element} is not shown")
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


class Report:
    def __init__(self, page: Page, binary: Path) -> None:
        self.page, self.binary = page, binary

    def call(self, *words: str | Path) -> str:
        done = subprocess.run([self.binary, *words], capture_output=True, text=True)
        if done.returncode not in (0, 1):
            sys.exit(done.stderr)
        return done.stdout

    def open(self, *words: str | Path) -> Any:
        """Opens a command's page from its file, and gives the command's JSON."""
        printed = self.call(*words, "--html", "report.html", "--json")
        self.page.goto("about:blank")
        start = time.perf_counter()
        self.page.goto(Path("report.html").resolve().as_uri())
        print(f"  opened in {time.perf_counter() - start:.1f} s")
        return json.loads(printed)

    def screenshot(self, name: str) -> None:
        self.page.screenshot(path=SCREENSHOTS / f"{name}.png")

    def tab(self, name: str) -> None:
        self.page.get_by_role("tab", name=name).click()

    def row(self, name: str) -> Locator:
        return self.page.locator(f'#rows tr:has(.name[title="{name}"])').first

    def column(self, key: str) -> list[str]:
        return self.page.locator(f"#rows .{key}").all_text_contents()

    def total(self, key: str) -> float:
        return sum(float(text or 0) for text in self.column(key))

    def find(self, query: str) -> list[str]:
        """The whole names of the rows that a search leaves."""
        self.page.fill("#search", query)
        return self.page.locator("#rows .name").evaluate_all("all => all.map(cell => cell.title)")

    def detail(self, label: str) -> Locator:
        return self.page.locator(f'#details dt:text-is("{label}") + dd').first

    def chosen(self) -> int:
        return int(self.page.inner_text("#chosen").split()[-1].rstrip(")"))

    def expect_chosen(self, handle: int) -> None:
        """Every view, and the address, shows this node. The tab is that of nodes."""
        page = self.page
        expect(page.locator("#chosen")).to_contain_text(f" {handle})")
        expect(page.locator("tr.selected .handle")).to_have_text(str(handle))
        expect(page.locator("tr.selected")).to_be_in_viewport()
        expect(page.locator(".node.selected")).to_be_in_viewport()
        page.wait_for_url(lambda url: f"node={handle}" in url.split("#")[1].split("&"))

    def expect_whole(self, selector: str) -> None:
        """It is all in the window, with nothing to scroll to."""
        element = self.page.locator(selector).first
        expect(element).to_be_in_viewport(ratio=0.999)
        require(element.evaluate("e => e.scrollHeight <= e.clientHeight + 1"), f"{selector} is cut")
