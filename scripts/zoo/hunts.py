"""Checks that diff and bisect raise no false alarm on the zoo, and find a 1% error in one layer.

Each model is compared with the reference interpreter, with its stored outputs, with every value of
ONNX Runtime's, and as two dumps, optimized and not. Then the weights of its middle layer are made
1% larger, and that model's values, from ONNX Runtime and from a dump, must be blamed on the layer.
For a layer that may round its activations to 8 bits, which itself makes errors of 1%, it is 5%.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ.update(ORT_DISABLE_TELEMETRY="1", PELLUCID_SEED="0")

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

# The input that holds a layer's weights or their scales, and the factor that spoils it.
LAYERS = dict.fromkeys(["Conv", "Gemm", "MatMul", "LSTM"], (1, 1.01)) | {"MatMulNBits": (2, 1.05)}


def save_every_value(model: onnx.ModelProto, inputs: Path, path: Path) -> None:
    """Runs ONNX Runtime with each value as an output."""
    outputs = {output.name for output in model.graph.output}
    made = [name for node in model.graph.node for name in node.output if name]
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in made if n not in outputs)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    np.savez(path, **dict(zip(made, session.run(made, dict(np.load(inputs))), strict=True)))


def spoil(model: onnx.ModelProto) -> int | None:
    """Scales the weights of the middle layer, or their quantization step, and gives its handle."""
    weights = {t.name: t for t in model.graph.initializer if t.data_type == onnx.TensorProto.FLOAT}
    readers = [name for node in model.graph.node for name in node.input]
    layers = []
    for handle, node in enumerate(model.graph.node, 1):
        is_step = node.name.endswith("_scales_mul") or node.op_type == "DequantizeLinear"
        if node.op_type in LAYERS or is_step:
            index, factor = LAYERS.get(node.op_type, LAYERS["MatMul"])
            if node.input[index] in weights and readers.count(node.input[index]) == 1:
                layers.append((handle, weights[node.input[index]], factor))
    if not layers:
        return None
    handle, tensor, factor = layers[len(layers) // 2]
    spoiled = np.asarray(numpy_helper.to_array(tensor) * np.float32(factor))
    tensor.CopyFrom(numpy_helper.from_array(spoiled, tensor.name))
    return handle


def checks(binary: Path, inputs: Path, scratch: Path) -> Iterator[tuple[str, Any, Any]]:
    """Gives each check's name, the handle that it should blame, and the one that it does."""
    path = inputs.with_name("model.onnx")

    def pellucid(*words: str | Path) -> Any:
        done = subprocess.run([binary, *words, "--json"], capture_output=True, text=True)
        if done.returncode > 1:
            sys.exit(done.stderr)
        return json.loads(done.stdout)

    def blamed(*words: str | Path) -> int | None:
        row = pellucid("diff", *words)["first_divergence"]
        return row and row["handles"][-1]

    def dump(model: Path, name: str, *flags: str) -> Path:
        files = "--etdump-path", scratch / name, "--debug-output-path", scratch / f"{name}.bin"
        pellucid("run", model, "--input", inputs, "--dump-intermediate-outputs", *files, *flags)
        return scratch / name

    fed = path, "--input", inputs
    theirs, stored = scratch / "theirs.npz", str(inputs).replace(".in.npz", ".out.npz")
    yield "the reference", None, blamed(*fed)
    yield "stored outputs", None, blamed(*fed, "--against", stored)
    save_every_value(onnx.load(path), inputs, theirs)
    yield "ONNX Runtime", None, blamed(*fed, "--against", theirs)
    optimized = dump(path, "optimized")
    yield "two dumps", None, blamed(dump(path, "other", "--no-optimize"), optimized)
    bisection = pellucid("bisect", *fed)
    yield "bisect", None, bisection["culprit"] or bisection["unoptimized_divergence"]

    model = onnx.load(path)
    if (handle := spoil(model)) is not None:
        onnx.save(model, scratch / "spoiled.onnx")
        yield (
            "spoiled in a dump",
            handle,
            blamed(optimized, dump(scratch / "spoiled.onnx", "other")),
        )
        save_every_value(model, inputs, theirs)
        yield "spoiled in ONNX Runtime", handle, blamed(*fed, "--against", theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("binary", type=Path)
    parser.add_argument("models", nargs="*", help="MODEL or MODEL/WORKLOAD; all by default")
    args = parser.parse_args()
    passed = []
    for inputs in sorted(args.zoo.glob("*/*.in.npz")):
        name = f"{inputs.parent.name}/{inputs.name.removesuffix('.in.npz')}"
        if args.models and not {name, inputs.parent.name} & set(args.models):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            for check, expected, found in checks(args.binary, inputs, Path(scratch)):
                passed.append(found == expected)
                result = "ok" if passed[-1] else f"WRONG: expected {expected}, found {found}"
                print(f"{name:26}{check:25}{result}", flush=True)
    print(f"{sum(passed)} passed, {len(passed) - sum(passed)} failed")
    sys.exit(0 if passed and all(passed) else 1)


if __name__ == "__main__":
    main()
