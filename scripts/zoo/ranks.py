"""Checks `diff --against MODEL --rank` with ONNX Runtime's own values, quantizer and converter.

For each quantized or halved model, against the float model that it was made from:
- at least 90% of the float model's products and convolutions are paired;
- their gaps are those that NumPy finds between a dump of the model and ONNX Runtime's values of
  the float one;
- leaving the first three ranked layers in float removes at least 90% as much error as the best
  three that are found by converting the model again without each layer.

That last search takes minutes, so its results are kept in target/ranks.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort
from compare import call
from onnxruntime import quantization
from onnxruntime.transformers.onnx_model import OnnxModel

TARGET = Path(__file__).resolve().parents[2] / "target"
PRODUCTS = {"Conv", "Gemm", "MatMul"}
LEAST_SHARE = 0.9
DECIBELS = 0.1

Feed = dict[str, np.ndarray]


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feed: Feed) -> None:
        self.feeds = iter([feed])

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def static(floats: Path, path: Path, feed: Feed, excluded: list[str]) -> None:
    quantization.quantize_static(
        onnx.load(floats),
        path,
        Samples(feed),
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
        nodes_to_exclude=excluded,
        calibration_cache_path=path.with_name("ranges.json"),
    )


def dynamic(floats: Path, path: Path, _: Feed, excluded: list[str]) -> None:
    quantization.quantize_dynamic(
        onnx.load(floats),
        path,
        per_channel=True,
        reduce_range=True,
        nodes_to_exclude=excluded,
        extra_options={"ActivationSymmetric": True},
    )


def halved(floats: Path, path: Path, _: Feed, excluded: list[str]) -> None:
    model = OnnxModel(onnx.load(floats))
    model.convert_float_to_float16(
        use_symbolic_shape_infer=False, keep_io_types=True, node_block_list=excluded
    )
    model.save_model_to_file(str(path))


@dataclass
class Pair:
    inputs: str
    floats: str
    convert: Callable[[Path, Path, Feed, list[str]], None]


PAIRS = {
    "minilm_int8": Pair("zoo/minilm_int8/b1s128.in.npz", "zoo/minilm", dynamic),
    "minilm_f16": Pair("published/minilm_f16/b1s128.in.npz", "zoo/minilm", halved),
    "resnet50_qdq": Pair("published/resnet50_qdq/b1.in.npz", "zoo/resnet50", static),
}


def values(path: Path, feed: Feed, names: list[str]) -> list[np.ndarray]:
    """What ONNX Runtime computes with no optimization: these values, or else the outputs."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    source: Path | bytes = path
    if names:
        model = onnx.load(path)
        more = set(names) - {output.name for output in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in more)
        source = model.SerializeToString()
    return [x.astype(np.float64) for x in ort.InferenceSession(source, options).run(names, feed)]


def squared_error(expected: np.ndarray, found: np.ndarray) -> float:
    return float(((expected - found) ** 2).sum() / (expected**2).sum())


def check_pairs(rows: list[Any], dumped: Feed, floats: Path, feed: Feed) -> bool:
    nodes = onnx.load(floats, load_external_data=False).graph.node
    products = {node.output[0] for node in nodes if node.op_type in PRODUCTS}
    rows = [row for row in rows if row["other"] in products]
    paired = len({row["other"] for row in rows})
    ours = [dumped[row["value"]] for row in rows]
    theirs = values(floats, feed, [row["other"] for row in rows])
    confirmed = [-10 * np.log10(squared_error(*pair)) for pair in zip(theirs, ours, strict=True)]
    apart = np.abs([row["accumulated"]["snr"] for row in rows] - np.array(confirmed)).max()
    print(f"  {paired} of {len(products)} products paired, with gaps within {apart:.2f} dB")
    return paired >= LEAST_SHARE * len(products) and apart <= DECIBELS


def check_ranking(name: str, layers: list[Any], floats: Path, feed: Feed, scratch: Path) -> bool:
    expected, kept = values(floats, feed, []), TARGET / f"ranks/{name}-{ort.__version__}.json"
    known = json.loads(kept.read_text()) if kept.exists() else {}
    kept.parent.mkdir(exist_ok=True)

    def error(excluded: list[str]) -> float:
        if (key := " ".join(sorted(excluded))) not in known:
            PAIRS[name].convert(floats, scratch / "model.onnx", feed, excluded)
            found = values(scratch / "model.onnx", feed, [])
            known[key] = sum(map(squared_error, expected, found))
            kept.write_text(json.dumps(known))
        return known[key]

    graph = onnx.load(floats, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer if len(tensor.dims) > 1}
    tried = [node.name for node in graph.node if weights & set(node.input)]
    best = sorted(tried, key=lambda node: error([node]))[:3]
    ranked = [node for layer in layers[:3] for node in layer["nodes"]]
    ours, theirs = (1 - error(nodes) / error([]) for nodes in (ranked, best))
    print(f"  the first three remove {ours:.1%} of the squared error: {ranked}")
    print(f"  the best three of {len(tried)} remove {theirs:.1%}: {best}")
    return ours >= LEAST_SHARE * theirs


def check(name: str, binary: Path) -> bool:
    inputs, floats = TARGET / PAIRS[name].inputs, TARGET / PAIRS[name].floats / "model.onnx"
    model, feed = inputs.with_name("model.onnx"), dict(np.load(inputs))
    words = ["diff", model, "--input", inputs, "--against", floats, "--rank", "--json"]
    before = os.times()
    done = subprocess.run([binary, *map(str, words)], capture_output=True, text=True)
    if done.returncode > 1:
        sys.exit(done.stderr)
    *_, user, system, wall = np.subtract(os.times(), before)
    print(f"{name}: ranked in {wall:.0f} s, with {user + system:.0f} s of CPU", flush=True)
    found = json.loads(done.stdout)
    with tempfile.TemporaryDirectory() as scratch:
        dump, dumped = Path(scratch, "run.etdp"), Path(scratch, "values.npz")
        call(binary, "run", model, "--input", inputs, "--tap", "all", "--etdump-path", dump)
        call(binary, "inspect", dump, "--extract", dumped)
        is_paired = check_pairs(found["rows"], np.load(dumped), floats, feed)
        return check_ranking(name, found["layers"], floats, feed, Path(scratch)) and is_paired


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("models", nargs="*", help=f"of {', '.join(PAIRS)}; all by default")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    passed = [check(name, args.binary) for name in args.models or PAIRS]
    print(f"{sum(passed)} passed, {len(passed) - sum(passed)} failed")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
