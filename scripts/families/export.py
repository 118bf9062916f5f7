#!/usr/bin/env python3
"""Write small networks of many families as backend tests, each at several input sizes.

    export.py DIR [NETWORK ...]

Each is written by both of PyTorch's ONNX exporters, and some are also quantized or halved. Expected
outputs come from ONNX Runtime with its optimizer off. Each is also a .pt2, as exported and in core
ATen, with the outputs of eager PyTorch. A test that is already there is skipped,
and so, with a message, is one that PyTorch cannot write or ONNX Runtime cannot run.
Packages: ../zoo/requirements.txt.
"""

import json
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

import numpy as np
import onnx
import onnxruntime as ort
import torch
from networks import NETWORKS, Network, Using
from onnxruntime import quantization
from onnxruntime.transformers import float16
from torch.utils import _pytree as pytree

Feed = dict[str, np.ndarray]
Example = tuple[list[np.ndarray], list[np.ndarray]]
Writer = Callable[[Path], None]

CONVERTED = ["bert", "gpt2", "lstm", "resnet", "efficientnet", "inception", "unet"]
# The error allowed, as a share of the outputs' largest magnitude. In int8 a difference in the
# last bit can become a whole step, and ONNX Runtime computes f16 in f32 between most nodes.
FLOAT, HALF, INT8 = 1e-4, 2e-2, 5e-2


def feeds(net: Network) -> list[Feed]:
    return [{f"x{i}": x.numpy() for i, x in enumerate(feed)} for feed in net.feeds]


def free_axes(net: Network) -> dict[str, list[int]]:
    return {
        f"x{i}": [axis for axis in range(xs[0].ndim) if len({x.shape[axis] for x in xs}) > 1]
        for i, xs in enumerate(zip(*net.feeds, strict=True))
    }


def dynamic_shapes(net: Network) -> tuple[object, ...]:
    free = free_axes(net).values()
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in free)
    return (shapes,) if isinstance(net.module, Using) else shapes


def export(net: Network, opset: int | None, path: Path) -> None:
    """With no opset, by the default exporter; otherwise by the TorchScript one."""
    free = free_axes(net)
    if opset:
        axes = {name: {axis: f"{name}_{axis}" for axis in axes} for name, axes in free.items()}
        options = {"dynamo": False, "opset_version": opset, "dynamic_axes": axes}
    else:
        options = {"dynamic_shapes": dynamic_shapes(net)}
    options |= {"input_names": list(free), "external_data": False, "verbose": False}
    torch.onnx.export(net.module.eval(), net.feeds[0], path, **options)


def save_program(net: Network, decomposed: bool, path: Path) -> None:
    shapes = dynamic_shapes(net)
    program = torch.export.export(net.module.eval(), net.feeds[0], dynamic_shapes=shapes)
    program = program.run_decompositions() if decomposed else program
    torch.export.save(program, path.with_suffix(".pt2"))


def quantize(net: Network, form: quantization.QuantFormat, source: Path, path: Path) -> None:
    class Samples(quantization.CalibrationDataReader):
        left = iter(feeds(net)[:1])

        def get_next(self) -> Feed | None:
            return next(self.left, None)

    # Weights of 7 bits, because ONNX Runtime's sums saturate on AVX2 otherwise.
    options = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
    quantization.quantize_static(source, path, Samples(), form, per_channel=True, **options)


def halve(source: Path, path: Path) -> None:
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), path)


def forms(name: str, net: Network, root: Path) -> Iterator[tuple[str, Writer, float]]:
    for opset in net.opsets:
        yield f"opset{opset}", partial(export, net, opset), FLOAT
    if net.dynamo:
        yield "dynamo", partial(export, net, None), FLOAT
    if net.pt2:
        yield "pt2", partial(save_program, net, False), FLOAT
        yield "core", partial(save_program, net, True), FLOAT
    if name in CONVERTED:
        source, form = root / f"{name}_opset17/model.onnx", quantization.QuantFormat
        yield "f16", partial(halve, source), HALF
        yield "dynamic", partial(quantization.quantize_dynamic, source, reduce_range=True), INT8
        yield "qdq", partial(quantize, net, form.QDQ, source), INT8
        yield "qoperator", partial(quantize, net, form.QOperator, source), INT8


def by_onnx_runtime(net: Network, model: Path) -> Iterator[Example]:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model, options)
    for feed in feeds(net):
        inputs = {port.name: feed[port.name] for port in session.get_inputs()}
        yield list(inputs.values()), session.run(None, inputs)


def by_pytorch(net: Network) -> Iterator[Example]:
    for feed in net.feeds:
        outputs = pytree.tree_leaves(net.module(*feed))
        yield [x.numpy() for x in feed], [y.numpy(force=True) for y in outputs]


def write_data(net: Network, folder: Path, share: float) -> None:
    model = folder / "model.onnx"
    examples = by_onnx_runtime(net, model) if model.exists() else by_pytorch(net)
    largest = 0.0
    for number, (inputs, outputs) in enumerate(examples):
        data = folder / f"test_data_set_{number}"
        data.mkdir()
        for kind, values in [("input", inputs), ("output", outputs)]:
            for index, value in enumerate(values):
                onnx.save_tensor(onnx.numpy_helper.from_array(value), data / f"{kind}_{index}.pb")
        floats = (value for value in outputs if value.dtype.kind == "f")
        largest = max(largest, *(float(np.abs(value).max(initial=0)) for value in floats))
    (folder / "data.json").write_text(json.dumps({"rtol": 0, "atol": share * largest}))


def main() -> None:
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(NETWORKS):
        sys.exit(f"{__doc__}\nNetworks: {' '.join(NETWORKS)}")
    warnings.simplefilter("ignore")
    # The TorchScript exporter prints a whole graph when it fails.
    torch._C._jit_set_onnx_log_output_stream("stderr")
    root = Path(sys.argv[1])
    root.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or NETWORKS:
        torch.manual_seed(0)
        net = NETWORKS[name]()
        for form, write, share in forms(name, net, root):
            if (test := root / f"{name}_{form}").exists():
                continue
            with tempfile.TemporaryDirectory() as scratch:
                try:
                    write(Path(scratch) / "model.onnx")
                    write_data(net, Path(scratch), share)
                except Exception as error:  # The exporters and ONNX Runtime have no common type.
                    print(f"skipped {test.name}: {' '.join(str(error).split())[:300]}", flush=True)
                    continue
                shutil.copytree(scratch, test)
            print(f"wrote {test.name}", flush=True)


if __name__ == "__main__":
    main()
