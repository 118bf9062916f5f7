"""What a user does with a report. Each case runs in an empty folder."""

import re
from math import dist
from pathlib import Path

import models
import numpy as np
import onnx
from browser import Report, middle, require
from playwright.sync_api import expect

FIXTURES = Path(__file__).resolve().parents[2] / "crates/etdump/tests/fixtures"
FAULTY = "/encoder/layer.3/intermediate/dense/MatMul"
MARKUP = [
    "</script><script>window.ran = true</script>",
    "<img src=x onerror='window.ran = true'>",
    '<!--<script>"&amp;\u2028${window.ran = true}',
]


def expect_times_add_up(report: Report, block: dict, tabs: list[str]) -> None:
    """No tab counts a time twice, or leaves one out."""
    whole = block["kernels_ms"] + block["between_ms"]
    rest = sum(
        e["own_ms"]
        for e in block["events"]
        if e["role"] in ("between", "call") and e["own_ms"] and not e["bearers"]
    )
    for tab, expected in {
        "Nodes": whole - rest,
        "Operators": whole,
        "Kernels": whole + block["recording_ms"],
    }.items():
        if tab in tabs:
            report.tab(tab)
            rounding = 5e-5 * len(report.column("ms"))
            require(
                abs(report.total("ms") - expected) <= rounding, (tab, report.total("ms"), expected)
            )


def profile(report: Report, model: Path, inputs: list[str | Path]) -> None:
    """The profile of MiniLM."""
    page = report.page
    report.call("run", model, *inputs, "--runs", "5", "--threads", "1", "--etdump-path", "a.etdp")
    [block] = report.open("inspect", "a.etdp")["blocks"]
    expect(page.locator("#facts")).to_contain_text(
        re.compile(r"\([\d.]+ in kernels, \S+ between\)")
    )
    expect(page.locator("#timeline-note")).to_contain_text("median of 5 runs")
    expect(page.locator("#legend")).to_contain_text("recomputed")

    # A layer is one row, which opens level by level.
    layer = next(total for total in block["module_tree"] if total["name"] == "encoder.layer.3")
    expect(report.row("layer.3").locator(".ms")).to_have_text(f"{layer['p50_ms']:.4f}")
    for group in ("layer.3", "intermediate", "dense"):
        expect(report.row(FAULTY)).to_have_count(0)
        if report.row(group).get_attribute("aria-expanded") == "false":
            report.row(group).click()
        if report.row(FAULTY).count():
            break
    report.row(FAULTY).click()
    expect(report.detail("name")).to_have_text(FAULTY)
    handle = report.chosen()
    report.screenshot("profile_layers")

    # A bar, its row and its details have one time.
    kernel = next(event for event in block["events"] if handle in event["bearers"])
    median = f"{kernel['p50_ms']:.4f}"
    expect(page.locator(".span.selected title")).to_contain_text(f"{median} ms")
    expect(report.detail("time")).to_contain_text(f"{median} ms")
    report.tab("Kernels")
    expect(page.locator("tr.selected .ms")).to_have_text(median)
    report.screenshot("profile_kernels")
    expect_times_add_up(report, block, ["Nodes", "Operators", "Kernels"])

    report.tab("Nodes")
    expect(page.locator("#head .nans")).to_have_count(0)
    for query in (
        f"{handle}",
        f"#{handle}",
        f"{FAULTY} ",
        kernel["name"],
        f"kernel {kernel['instruction']}",
    ):
        require(FAULTY in report.find(query), f"{query!r} does not find the node")
    require(len(report.find("intermediate/dense/MatMul")) == 6, "each layer has one")
    report.find("")
    for width in (1280, 1110):
        page.set_viewport_size({"width": width, "height": 720})
        names = report.find("dense/matmul")
        require(len(set(report.column("name"))) == len(names), report.column("name"))
        cut = "all => all.some(cell => cell.scrollWidth > cell.clientWidth)"
        require(not page.locator("#rows .name").evaluate_all(cut), "a name is cut off")


def fault(report: Report, model: Path, inputs: list[str | Path]) -> None:
    """MiniLM with one layer's weights off by 1%."""
    page = report.page
    onnx.save(models.spoiled(onnx.load(model), FAULTY), "bad.onnx")
    report.call("run", model, *inputs, "--dump-intermediate-outputs")
    found = report.open("diff", "bad.onnx", *inputs, "--against", "etdump.etdp")
    handle = found["first_divergence"]["handles"][-1]
    expect(page.locator("#verdict.failed b")).to_contain_text(f'"{FAULTY}" (handle {handle})')
    report.expect_chosen(handle)
    for selector in ("#verdict", ".histogram", "#legend"):
        report.expect_whole(selector)
    report.screenshot("fault_found")
    for words in ("epilogue-fusion", "exact", "SNR dB"):
        expect(page.locator("#details")).to_contain_text(words)
    expect(page.locator(".histogram .bar")).to_have_count(24)
    expect(page.locator("circle.diverges")).to_have_count(1)
    for key in ("local", "accumulated"):
        require(all(re.fullmatch(r"|0|\d\.\d\de[-+]\d+", t) for t in report.column(key)), key)

    # Links, a reload, and Back.
    report.detail("consumers").locator("a").first.click()
    report.expect_chosen(handle + 1)
    page.reload()
    report.expect_chosen(handle + 1)
    page.go_back()
    report.expect_chosen(handle)
    report.detail("inputs").locator("a").first.click()
    expect(report.detail("name")).to_contain_text("/encoder/layer.3/attention/output/")
    page.locator("#verdict a").first.click()
    report.expect_chosen(handle)
    report.detail("weights").locator("a").click()
    report.detail("consumers").locator("a").click()
    report.expect_chosen(handle)

    # The keyboard sorts both ways, and selects in each view.
    page.press("#head .local button", "Enter")
    expect(page.locator("#rows .name").first).to_have_attribute("title", FAULTY)
    page.press("#head .local button", "Enter")
    errors = [float(text) for text in report.column("local") if text]
    require(errors == sorted(errors) and errors[0] < errors[-1], "the order is not reversed")
    page.press("#head .handle button", "Space")
    for view in ("#table", "#canvas", "#errors", "#timeline"):
        page.locator("circle.diverges").click()
        report.expect_chosen(handle)
        page.press(view, "ArrowDown")
        require(report.chosen() > handle, f"no key selects in {view}")
        report.expect_chosen(report.chosen())


def graph(report: Report) -> None:
    page = report.page
    onnx.save(models.layers(6), "good.onnx")
    onnx.save(models.spoiled(models.layers(6), "/layers.3/MatMul"), "bad.onnx")
    report.call("run", "good.onnx", "--dump-intermediate-outputs")
    report.open("diff", "bad.onnx", "--against", "etdump.etdp")
    expect(page.locator("#details")).to_contain_text('"net.py", line 3')
    expect(page.locator(".kernel")).to_have_count(6)
    expect(page.locator(".edge")).to_have_count(5)

    # The nodes after the fault only inherit its error.
    heir = page.locator(".node", has_text="/layers.4/Tanh")
    local = heir.get_attribute("fill") or ""
    page.select_option("#colour", "accumulated error")
    expect(heir).not_to_have_attribute("fill", local)

    # What is under the pointer stays under it.
    heir.scroll_into_view_if_needed()
    x, y = middle(heir)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 20, y - 50, steps=5)
    page.mouse.up()
    pointer = (x + 20, y - 50)
    require(dist(middle(heir), pointer) < 2 and report.chosen() == 10, "a drag jumps, or selects")
    page.mouse.dblclick(*pointer)
    require(dist(middle(heir), pointer) < 2 and report.chosen() == 14, "a double click jumps")
    width = page.get_attribute("#graph", "width") or ""
    page.keyboard.down("Control")
    page.mouse.wheel(0, 100)
    page.keyboard.up("Control")
    expect(page.locator("#graph")).not_to_have_attribute("width", width)
    require(dist(middle(heir), pointer) < 3, "the wheel's zoom jumps")
    centre, before = middle(page.locator("#canvas")), middle(heir)
    page.click("#zoom-in")
    expected = [at + 1.4 * (was - at) for at, was in zip(centre, before, strict=True)]
    require(dist(middle(heir), expected) < 6, "a button's zoom jumps")

    # Unfused, a Gemm is a product and then a sum.
    net = models.Network()
    y_name = net.op("/Gemm", "x", net.random(8, 8), net.random(8))
    onnx.save(net.model([4, 8], y_name), "gemm.onnx")
    report.call("run", "gemm.onnx", "--no-optimize", "--etdump-path", "a.etdp")
    [block] = report.open("inspect", "a.etdp")["blocks"]
    count = sum(event["role"] == "kernel" for event in block["events"])
    require(count > 1, "the node is in one kernel")
    report.tab("Nodes")
    report.row("/Gemm").click()
    for selector in (".node", "#details .card"):
        expect(page.locator(selector)).to_have_count(count)
    expect(page.locator(".edge")).to_have_count(count - 1)
    expect_times_add_up(report, block, ["Nodes"])


def amplifiers(report: Report) -> None:
    """Another engine rounds a phase otherwise, and its sine is another."""
    page, (model, x, values) = report.page, models.oscillator()
    onnx.save(model, "model.onnx")
    np.save("x.npy", x)
    np.savez("theirs.npz", allow_pickle=False, **values)
    report.open("diff", "model.onnx", "--input", "x.npy", "--against", "theirs.npz")
    expect(page.locator("#verdict.failed")).to_contain_text("The outputs disagree")
    expect(page.locator("#caption")).to_contain_text("the outputs agree")
    require(report.column("op") == ["Sin"], report.column("op"))
    report.expect_chosen(2)
    report.expect_whole("#verdict")


def ranking(report: Report) -> None:
    """One layer's weights are wrong, and a value would overflow f16."""
    page, good = report.page, models.encoder(last_scale=1e6)
    onnx.save(good, "good.onnx")
    onnx.save(models.spoiled(good, FAULTY), "bad.onnx")
    report.open("diff", "bad.onnx", "--against", "good.onnx", "--rank")
    expect(page.locator("tr.selected.diverges .name")).to_have_attribute("title", FAULTY)
    expect(page.locator("tr.selected .effect")).to_have_text("100.0%")
    report.expect_whole("#search")
    report.screenshot("ranking_layers")
    report.tab("Overflows")
    report.row("/Mul_output_0").click()
    expect(report.detail("name")).to_have_text("/Mul")


def not_finite(report: Report) -> None:
    page = report.page
    onnx.save(models.not_finite(), "model.onnx")
    report.call("run", "model.onnx", "--dump-intermediate-outputs")
    report.open("inspect", "etdump.etdp")
    report.expect_chosen(4)
    expect(page.locator("#nan")).to_contain_text('NaN first appears at Sin "/Sin"')
    require(report.column("nans") == ["0", "0", "0", "32", "32"], report.column("nans"))
    require(report.column("infinities") == ["0", "0", "32", "0", "0"], "infinities")
    report.tab("Values")
    page.click("#head .magnitude button")
    expect(page.locator("#rows .name").first).to_have_text("/Div")

    report.call("run", "model.onnx", "--dump-outputs")
    report.open("inspect", "etdump.etdp")
    expect(page.locator("#nan")).to_contain_text("inputs were not recorded")
    expect(page.locator("#chosen")).not_to_contain_text("Tanh")
    report.tab("Nodes")
    require(report.column("nans") == ["\N{EN DASH}"] * 4 + ["32"], report.column("nans"))


def loop(report: Report) -> None:
    page = report.page
    onnx.save(models.loop(), "model.onnx")
    report.call("run", "model.onnx", "--runs", "5", "--etdump-path", "a.etdp")
    [block] = report.open("inspect", "a.etdp")["blocks"]
    expect_times_add_up(report, block, ["Nodes", "Operators", "Kernels"])
    report.row("/cell/MatMul").click()
    expect(report.detail("time")).to_contain_text("in 20 calls")
    expect(page.locator(".span.selected")).to_have_count(1)
    expect(page.locator("#timeline-note")).to_contain_text("trips added up")
    require("control flow" in page.inner_text("#rows"), "the loop's own time is missing")


def blocks(report: Report) -> None:
    """Runs on three inputs, after the loading of the model."""
    page, folder = report.page, FIXTURES / "cnn_three_different_inputs"
    found = report.open("inspect", folder / "run.etdp", "--debug-output-path", folder / "debug.bin")
    expect(page.locator("#block option")).to_have_count(4)
    expect(page.locator("#block")).to_have_value("3")
    expect(page.locator("#graph text", has_text="batch_norm")).to_have_count(2)
    for index, block in enumerate(found["blocks"]):
        page.select_option("#block", str(index))
        expect(page.locator("#timeline-note")).to_have_text(f"run {block['first_run']}")
        event = block["events"][0]
        expect(report.row(event["name"]).locator(".ms")).to_have_text(f"{event['own_ms']:.4f}")
    page.go_back()
    page.reload()
    expect(page.locator("#block")).to_have_value("2")


def executorch(report: Report) -> None:
    page, folder = report.page, FIXTURES / "cnn_xnnpack"
    found = report.open("inspect", folder / "run.etdp", "--debug-output-path", folder / "debug.bin")
    expect_times_add_up(report, found["blocks"][1], ["Operators", "Kernels", "Nodes"])
    require(report.column("name")[:2] == ["DELEGATE_CALL", "Transpose (ND, X32) #1"], "the order")
    expect(page.locator(".kernel")).to_have_count(3)
    report.tab("Nodes")
    # A click fails if another bar hides this one.
    page.locator(".span", has_text="IGEMM #1").click()
    report.expect_chosen(3)
    report.detail("inside").locator("a").click()
    report.expect_chosen(1)
    expect(page.locator(".histogram").first).to_be_visible()


def etrecord(report: Report) -> None:
    page, folder = report.page, FIXTURES / "with_record_xnnpack"
    dump = [folder / "etdump.etdp", "--etrecord", folder / "etrecord.bin"]
    found = report.open("inspect", *dump)
    expect_times_add_up(report, found["blocks"][1], ["Operators", "Kernels"])
    report.tab("Nodes")
    report.row("layer_norm").click()
    expect(page.locator("#details")).to_contain_text('"make.py", line 23')
    expect(page.locator(".histogram")).to_have_count(1)
    report.screenshot("etrecord_profile")
    report.open("diff", folder / "model.pt2", "--input", folder / "input.npz", "--against", *dump)
    expect(page.locator("#verdict")).to_contain_text("No divergence")
    report.row("softmax").click()
    expect(report.detail("compared with")).to_contain_text("instruction 2, DELEGATE_CALL")


def many_nodes(report: Report, model: Path, inputs: list[str | Path]) -> None:
    page = report.page
    count = max(row["handles"][-1] for row in report.open("diff", model, *inputs)["rows"])
    require(count > 2000, "the model is small")
    expect(page.locator("#count")).to_have_text(f"{count} of {count}")
    for key, handle in (("End", count), ("Home", 1)):
        page.press("#table", key)
        report.expect_chosen(handle)
    page.goto(f"{page.url.split('#')[0]}#node={count // 2}")
    report.expect_chosen(count // 2)

    # Edges leave the window on both sides, and lead to where they go.
    for word in ("from", "to"):
        shown = page.inner_text("#window")
        page.locator(f'g:has(> text:text-matches("^{word} ")) > .beyond').first.click()
        expect(page.locator("#window")).not_to_have_text(shown)
        report.expect_chosen(report.chosen())
    shown = page.inner_text("#window")
    page.click("#earlier")
    expect(page.locator("#window")).not_to_have_text(shown)

    names = report.find("layer 20")
    require(names and all(re.search(r"layers\.20\b", name) for name in names), names)
    names = report.find("layers.20 matmul")
    require(names and all(re.search(r"layers\.20\b.*MatMul", name) for name in names), names)


def markup(report: Report) -> None:
    page, model = report.page, models.layers(1)
    model.graph.name = MARKUP[0]
    for node, name in zip(model.graph.node, MARKUP, strict=True):
        node.name = node.metadata_props[0].value = name
    model.graph.node[2].output[0] = model.graph.output[0].name = MARKUP[1]
    onnx.save(model, "model.onnx")
    report.call("run", "model.onnx", "--dump-intermediate-outputs")
    np.savez("zeros.npz", allow_pickle=False, **{MARKUP[1]: np.zeros((4, 8), np.float32)})
    for words in (["inspect", "etdump.etdp"], ["diff", "model.onnx", "--against", "zeros.npz"]):
        report.open(*words)
        expect(page.locator("#title")).to_contain_text(MARKUP[0])
        report.tab("Nodes")
        require(report.find("(<") == [] and report.find("") == MARKUP, "the names")
        for row, name in zip(page.locator("#rows tr").all(), MARKUP, strict=True):
            row.click()
            expect(page.locator("#details pre")).to_have_text(name)
        expect(page.locator("img")).to_have_count(0)
        require(not page.evaluate("window.ran"), "a name was run as a script")
    expect(page.locator("#verdict")).to_contain_text("<img src=x")
