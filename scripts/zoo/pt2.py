#!/usr/bin/env python3
"""Export real models as .pt2, check every node against eager PyTorch, and time their ONNX twins.

Each model is checked twice: as torch.export writes it (raw.pt2), and decomposed to core ATen
(core.pt2). A MODEL is one of the zoo's, `bert`, a torchvision classifier, or `torchvision` for one
of each family. With none, the four that have twins are checked and timed. A time ratio is the
median over rounds of the .pt2's median time over the twin's, so below 1 the .pt2 is faster.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import export as zoo
import numpy as np
import torch
import torchvision
from compare import ROUNDS, time_pellucid
from torch.utils import _pytree as pytree

TWINNED = ["resnet18", "mobilenet_v2", "vit_base", "bert"]
FORMS = ["raw", "core"]
# The smallest of each family, with a side of the image that it accepts.
FAMILIES = {
    "alexnet": 64,
    "convnext_tiny": 64,
    "densenet121": 64,
    "efficientnet_b0": 64,
    "efficientnet_v2_s": 64,
    "googlenet": 64,
    "inception_v3": 299,
    "maxvit_t": 224,
    "mnasnet0_5": 64,
    "mobilenet_v3_small": 64,
    "regnet_y_400mf": 64,
    "resnext50_32x4d": 64,
    "shufflenet_v2_x0_5": 64,
    "squeezenet1_1": 64,
    "swin_t": 64,
    "swin_v2_t": 64,
    "vgg11_bn": 32,
    "vit_b_32": 224,
}
# No value may be further from PyTorch's than this, in decibels: an error of a thousandth.
LOWEST_SNR = 60


class Subject(NamedTuple):
    module: torch.nn.Module
    example: zoo.Feed
    dynamic_shapes: Any
    workloads: list[zoo.Feed]


def bert() -> Subject:
    import transformers

    def feed(batch: int, length: int) -> zoo.Feed:
        ids = zoo.tokens(batch, length)
        mask = np.ones_like(ids)
        mask[1:, length * 3 // 4 :] = 0
        return {"input_ids": ids, "attention_mask": mask}

    module = transformers.BertModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    free = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    return Subject(module, feed(2, 9), (free, free), [feed(1, 128), feed(3, 17)])


def from_zoo(name: str) -> Subject:
    """What the zoo's builder would hand to the ONNX exporter."""
    with mock.patch.object(zoo, "export") as export:
        workloads = zoo.MODELS[name](Path())
    (module, example, *_), options = export.call_args
    return Subject(module, example, options.get("dynamic_shapes"), list(workloads.values()))


def classifier(name: str) -> Subject:
    """Untrained: the real architecture with seeded weights."""
    torch.manual_seed(0)
    module, side = torchvision.models.get_model(name), FAMILIES.get(name, 224)
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
        elif isinstance(layer, torch.nn.Linear) and not layer.weight.any():
            layer.reset_parameters()
    images = zoo.normal(4, 3, side, side)
    with torch.no_grad():
        module.train()(torch.from_numpy(images))
    feed = {"image": images[:1]}
    return Subject(module, feed, None, [feed])


def subject(name: str) -> Subject:
    if name in ("bert", "minilm"):
        return bert()
    return from_zoo(name) if name in zoo.MODELS else classifier(name)


def arguments(feed: zoo.Feed) -> tuple[torch.Tensor, ...]:
    return tuple(torch.from_numpy(value) for value in feed.values())


class Recorder(torch.fx.Interpreter):
    """Runs a program on PyTorch's kernels, and keeps the tensor that each node gives."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        super().__init__(program.graph_module)
        self.values: zoo.Feed = {}

    def run_node(self, node: torch.fx.Node) -> Any:
        result = super().run_node(node)
        if node.op == "call_function" and isinstance(result, torch.Tensor):
            self.values[node.name] = result.numpy(force=True).copy()
        return result


def write(model: Subject, folder: Path, twin: bool) -> None:
    """The programs, and for each workload their inputs and PyTorch's values."""
    folder.mkdir(parents=True, exist_ok=True)
    module, dynamic = model.module.eval(), model.dynamic_shapes
    raw = torch.export.export(module, arguments(model.example), dynamic_shapes=dynamic)
    names = raw.graph_signature.user_inputs
    for form, program in zip(FORMS, [raw, raw.run_decompositions()], strict=True):
        torch.export.save(program, folder / f"{form}.pt2")
        for number, feed in enumerate(model.workloads):
            recorder, args = Recorder(program), arguments(feed)
            with torch.no_grad():
                flat = program._graph_module_flat_inputs(args, {})
                outputs = recorder.run(*flat, enable_io_processing=False)
                eager = pytree.tree_leaves(module(*args))
            torch.testing.assert_close(list(outputs), eager, rtol=1e-3, atol=1e-3)
            np.savez(folder / f"{number}.{form}.npz", allow_pickle=False, **recorder.values)
            inputs = dict(zip(names, feed.values(), strict=True))
            np.savez(folder / f"{number}.in.npz", allow_pickle=False, **inputs)
    if twin:
        example = dict(zip(names, model.example.values(), strict=True))
        zoo.export(module, example, folder / "twin.onnx", [], dynamic_shapes=dynamic, verbose=False)
    (folder / "done").touch()


def ratios(binary: Path, model: Path, inputs: Path, eager: Path, *flags: str) -> dict[str, float]:
    """The signal-to-noise ratio of each of our values against PyTorch's."""
    command = [binary, "diff", model, "--input", inputs, "--against", eager, "--json", *flags]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if not done.stdout:
        raise RuntimeError(done.stderr.strip())
    report = json.loads(done.stdout)
    if report["first_divergence"]:
        raise RuntimeError(report["verdict"])
    rows = [row for row in report["rows"] if row["accumulated"]]
    return {row["value"]: float(row["accumulated"]["snr"]) for row in rows}


def check(binary: Path, inputs: Path, form: str) -> tuple[int, float]:
    """How many values PyTorch has, and the lowest signal-to-noise ratio among ours."""
    eager = inputs.with_name(inputs.name.replace(".in.", f".{form}."))
    model, expected = inputs.with_name(f"{form}.pt2"), set(np.load(eager).files)
    snr = ratios(binary, model, inputs, eager)
    if expected - snr.keys():
        # A raw export keeps nodes that no output depends on.
        snr = ratios(binary, model, inputs, eager, "--passes=-dead-code") | snr
    if far := {name: ratio for name, ratio in snr.items() if not ratio >= LOWEST_SNR}:
        raise RuntimeError(f"too far from PyTorch: {far}")
    if missing := expected - snr.keys():
        raise RuntimeError(f"no value for {sorted(missing)}")
    return len(expected), min(snr.values())


def time_ratio(binary: Path, inputs: Path, form: str, threads: int) -> float:
    def ms(file: str) -> float:
        return time_pellucid(binary, inputs.with_name(file), inputs, threads)["best_ms"]

    return statistics.median(ms(f"{form}.pt2") / ms("twin.onnx") for _ in range(ROUNDS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pellucid", type=Path)
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_intermixed_args()
    asked = options.models or TWINNED
    names = [one for name in asked for one in (FAMILIES if name == "torchvision" else [name])]

    failed = False
    print(f"{'model':24} {'form':5} {'values':>6} {'lowest dB':>9} {'time ratio':>10}")
    for name in names:
        folder = options.folder / name
        if not (folder / "done").exists():
            write(subject(name), folder, name in TWINNED)
        for inputs in sorted(folder.glob("*.in.npz")):
            for form in FORMS:
                try:
                    count, snr = check(options.pellucid, inputs, form)
                    line = f"{count:6} {snr:9.1f}"
                    if name in TWINNED:
                        line += (
                            f" {time_ratio(options.pellucid, inputs, form, options.threads):10.2f}"
                        )
                except RuntimeError as error:
                    line, failed = f"FAILED {error}", True
                print(f"{name + ' ' + inputs.name.split('.')[0]:24} {form:5} {line}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
