#!/usr/bin/env python3
"""Write what ONNX Runtime gives after the `=>` of each case in onnxruntime.txt.

    expected.py

A new case needs a `?` for each output. Packages: ../zoo/requirements.txt.
"""

import os
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import ValueInfoProto, helper, numpy_helper

TABLE = Path(__file__).resolve().parents[2] / "crates/reference/tests/reference/onnxruntime.txt"
DTYPES = {f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iu" for bits in (8, 32, 64)}
DTYPES |= {"f16": np.dtype("f2"), "f32": np.dtype("f4"), "f64": np.dtype("f8")}
DTYPES |= {"bool": np.dtype("?")}


def tensor(text: str) -> NDArray[Any]:
    """Reads the notation of notation.rs."""
    words = text.split()
    name, bracket, sizes = words[0].partition("[")
    if bracket or name in DTYPES:
        words.pop(0)
    dtype = DTYPES.get(name, DTYPES["f32"])
    shape = [int(size) for size in sizes[:-1].split(",") if size] if bracket else [len(words)]
    if words != ["~"]:
        return np.array(words, np.float64).astype(dtype).reshape(shape)
    index = np.arange(np.prod(shape, dtype=int))
    scattered = (index * index * 5 + index * 7 + index // 17) % 17
    elements: NDArray[Any] = scattered / 4 - 2 if dtype.kind == "f" else scattered
    return elements.astype(dtype).reshape(shape)


def attribute(text: str) -> Any:
    dtype, colon, elements = text.partition(":")
    if colon:
        return numpy_helper.from_array(tensor(f"{dtype} {elements.replace(',', ' ')}"))
    if text == "NaN":
        return float(text)
    if text[0].isalpha():
        return text
    if not text.startswith("["):
        return float(text) if "." in text else int(text)
    kind = str if text[1].isalpha() else float if "." in text else int
    return [kind(item) for item in text[1:-1].split(",")]


def show(array: NDArray[Any]) -> str:
    name = next(name for name, dtype in DTYPES.items() if dtype == array.dtype)
    elements = (f"{float(x):.7g}".replace("nan", "NaN") for x in array.flat)
    return f"{name}[{','.join(map(str, array.shape))}] {' '.join(elements)}".rstrip()


def run(given: str, count: int) -> list[NDArray[Any]]:
    head, *operands = given.split(" | ")
    operator, *settings = head.split()
    domain, _, versioned = operator.rpartition(".")
    op, _, opset = versioned.partition("@")
    names = [f"x{index}" if text != "_" else "" for index, text in enumerate(operands)]
    feed = {name: tensor(text) for name, text in zip(names, operands, strict=True) if name}
    attributes = {name: attribute(value) for name, value in (s.split("=") for s in settings)}
    outputs = [f"y{index}" for index in range(count)]
    node = helper.make_node(op, names, outputs, domain=domain, **attributes)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    graph = helper.make_graph([node], "case", inputs, [ValueInfoProto(name=y) for y in outputs])
    opsets = [helper.make_opsetid(*pair) for pair in {"": 21, domain: int(opset or 1)}.items()]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    # DynamicQuantizeLSTM gives each thread's rows a scale of their own.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return list(onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed))


def answered(line: str) -> str:
    if not line or line.startswith("#"):
        return line
    given, outputs = line.split(" => ")
    return f"{given} => {' | '.join(map(show, run(given, len(outputs.split(' | ')))))}"


if __name__ == "__main__":
    TABLE.write_text("".join(f"{answered(line)}\n" for line in TABLE.read_text().splitlines()))
