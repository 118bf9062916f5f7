"""Checks `inspect` by the real clock, which `cargo test` does not depend on.

On each workload of a zoo, the kernels and the time between them add up to the run. Then small
models, each with a layer that runs well and one cause of slowness, must have that as their first
finding.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from compare import call, workloads
from onnx import numpy_helper, parser

SLACK = 0.02
RUNS = 9

# Each is the inputs besides `a`, and the nodes that make `y`. They may read the weights `w`.
CAUSES = {
    "host": ("float[512,512] x", "axis = Constant<value_int=1>() y = CumSum(x, axis)"),
    "varying_weights": ("float[16,1024] x, float[1024,1024] v", "y = MatMul(x, v)"),
    "copy": ("float[64,128,128] x", "y = Transpose<perm=[2,1,0]>(x)"),
    "below_limits": ("double[128,256] x", "v = Cast<to=11>(w) y = MatMul(x, v)"),
    "declined_fusion": (
        "float[8,512,8] q, float[8,8,512] k, float[8,512,8] v",
        "s = MatMul(q, k) p = Softmax<axis=1>(s) y = MatMul(p, v)",
    ),
}


def profile(binary: Path, scratch: Path, *words: object) -> Any:
    dump = scratch / "run.etdp"
    call(binary, "run", *words, "--threads", 1, "--etdump-path", dump)
    return json.loads(call(binary, "inspect", dump, "--json"))["blocks"][-1]


def adds_up(binary: Path, inputs: Path, scratch: Path) -> tuple[bool, str]:
    block = profile(binary, scratch, inputs.with_name("model.onnx"), "--input", inputs)
    share = (block["kernels_ms"] + block["between_ms"]) / block["p50_ms"]
    causes = ", ".join(f"{found['cause']} {found['share']:.0%}" for found in block["findings"])
    return abs(share - 1) <= SLACK, f"{share:7.2%} of the run  {causes}"


def is_named(binary: Path, cause: str, scratch: Path) -> tuple[bool, str]:
    inputs, nodes = CAUSES[cause]
    model = parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]>'
        f"slow (float[64,256] a, {inputs}) => (b, y) {{ b = MatMul(a, w) {nodes} }}"
    )
    weights = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(model, scratch / "model.onnx")
    findings = profile(binary, scratch, scratch / "model.onnx", "--runs", RUNS)["findings"]
    first = findings[0] if findings else {"cause": "", "text": "no finding"}
    return first["cause"] == cause, first["text"]


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("binary", type=Path)
    flags.add_argument("zoos", type=Path, nargs="*")
    args = flags.parse_args()
    checks: list[Any] = [(cause, is_named, cause) for cause in CAUSES]
    checks += [(n, adds_up, path) for zoo in args.zoos for n, path in workloads(zoo, []).items()]
    failures = 0
    for name, check, subject in checks:
        with tempfile.TemporaryDirectory() as scratch:
            passed, words = check(args.binary, subject, Path(scratch))
        print(f"{name:24}{'ok' if passed else 'WRONG':7}{words}", flush=True)
        failures += not passed
    print(f"{len(checks) - failures} passed, {failures} failed")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
