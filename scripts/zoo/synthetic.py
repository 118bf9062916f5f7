#!/usr/bin/env python3
"""Build models that each isolate one cost, in the zoo's layout.

    synthetic.py DIR [MODEL ...]

Give DIR to compare.py. The linear layers are for its peak memory, which should be near the file's
size. A model with several workloads shows how the time grows, or what subnormal numbers cost.
"""

from pathlib import Path

import numpy as np
import onnx
from export import Builder, Feed, main, normal
from onnx import numpy_helper, parser

MODELS: dict[str, Builder] = {}
LAYERS, WIDTH = 8, 2048


def model(builder: Builder) -> Builder:
    MODELS[builder.__name__] = builder
    return builder


def save(path: Path, graph: str, **weights: np.ndarray) -> None:
    parsed = parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    parsed.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    onnx.save(parsed, path)


def linears(path: Path, widen: str, stored: np.ndarray, **shared: np.ndarray) -> dict[str, Feed]:
    """`widen` makes f32 weights of the stored ones, whose name goes in its `{}`."""
    layers = " ".join(
        f"w{i} = {widen.format(f's{i}')} x{i + 1} = MatMul(x{i}, w{i})" for i in range(LAYERS)
    )
    weights = shared | {f"s{i}": np.roll(stored, i) for i in range(LAYERS)}
    signature = f"(float[1, {WIDTH}] x0) => (float[1, {WIDTH}] x{LAYERS})"
    save(path, f"linears {signature} {{ {layers} }}", **weights)
    return {"b1": {"x0": normal(1, WIDTH)}}


@model
def linears_f32(path: Path) -> dict[str, Feed]:
    return linears(path, "Identity({})", normal(WIDTH, WIDTH) / 45)


@model
def linears_f16(path: Path) -> dict[str, Feed]:
    return linears(path, "Cast<to = 1>({})", (normal(WIDTH, WIDTH) / 45).astype(np.float16))


@model
def linears_int8(path: Path) -> dict[str, Feed]:
    levels = (normal(WIDTH, WIDTH) * 50).clip(-127, 127).astype(np.int8)
    return linears(path, "DequantizeLinear({}, step)", levels, step=np.array(4e-4, np.float32))


@model
def row_loop(path: Path) -> dict[str, Feed]:
    """A Loop that writes one row of its result on each iteration."""
    graph = """rows (float[n, 256] x) => (float[n, 256] y) {
        length = Shape<end = 1>(x)
        trips = Squeeze(length)
        y = Loop<body = body (int64 i, bool go, float[n, 256] old) => (bool on, float[n, 256] new) {
            on = Identity(go)
            at = Reshape(i, one_by_one)
            row = GatherND(x, at)
            result = Tanh(row)
            new = ScatterND(old, at, result)
        }>(trips, yes, x)
    }"""
    save(path, graph, one_by_one=np.array([1, 1]), yes=np.array(True))
    return {f"n{rows}": {"x": normal(rows, 256)} for rows in (500, 2000)}


@model
def lstm_loop(path: Path) -> dict[str, Feed]:
    """An LSTM cell in a Loop that carries its inputs and its weights, as tf2onnx writes it."""
    graph = """lstm (float[t, 1, 256] x, float[1, 256] zeros) => (float[t, 1, 256] y) {
        length = Shape<end = 1>(x)
        trips = Squeeze(length)
        h_end, c_end, x_end, w_end, r_end, b_end, y = Loop<body = body (
            int64 step, bool go, float[1, 256] h, float[1, 256] c, float[t, 1, 256] xs,
            float[256, 1024] w, float[256, 1024] r, float[1024] b
        ) => (
            bool on, float[1, 256] h2, float[1, 256] c2, float[t, 1, 256] xs2,
            float[256, 1024] w2, float[256, 1024] r2, float[1024] b2, float[1, 256] out
        ) {
            on = Identity(go)
            frame = Gather(xs, step)
            fed = MatMul(frame, w)
            kept = MatMul(h, r)
            both = Add(fed, kept)
            gates = Add(both, b)
            i, f, g, o = Split<axis = 1, num_outputs = 4>(gates)
            si = Sigmoid(i)
            sf = Sigmoid(f)
            so = Sigmoid(o)
            tg = Tanh(g)
            old = Mul(sf, c)
            new = Mul(si, tg)
            c2 = Add(old, new)
            tc = Tanh(c2)
            h2 = Mul(so, tc)
            out = Identity(h2)
            xs2 = Identity(xs)
            w2 = Identity(w)
            r2 = Identity(r)
            b2 = Identity(b)
        }>(trips, yes, zeros, zeros, x, kernel, recurrent, bias)
    }"""
    kernel, recurrent = normal(2, 256, 1024) / 16
    save(path, graph, kernel=kernel, recurrent=recurrent, bias=normal(1024), yes=np.array(True))
    return {"t100": {"x": normal(100, 1, 256), "zeros": np.zeros((1, 256), np.float32)}}


@model
def subnormals(path: Path) -> dict[str, Feed]:
    """Dense, depthwise and pointwise convolutions and a matmul, which all read the input."""
    graph = """products (float[1, 64, 56, 56] x) => (float[1, 64, 56, 56] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, dense)
        b = Conv<pads = [1, 1, 1, 1], group = 64>(x, depthwise)
        c = Conv(x, pointwise)
        d = MatMul(x, square)
        y = Sum(a, b, c, d)
    }"""
    shapes = {"dense": (64, 64, 3, 3), "depthwise": (64, 1, 3, 3), "pointwise": (64, 64, 1, 1)}
    save(path, graph, square=normal(56, 56), **{name: normal(*s) for name, s in shapes.items()})
    x = normal(1, 64, 56, 56)
    half = np.where(np.arange(56) % 2 == 0, x, x * np.float32(1e-39))
    return {"none": {"x": x}, "half": {"x": half}}


if __name__ == "__main__":
    main(MODELS)
