#!/usr/bin/env python3
"""Check that ExecuTorch's stock Inspector reads the tensors and times that pellucid's does.

    check.py BINARIES

BINARIES is the folder that holds `pellucid` and the example `record`.
"""

import io
import json
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import torch
from executorch.devtools import Inspector
from safetensors.torch import load_file

DIGITS = Path(__file__).resolve().parents[2] / "examples/digits"
MODEL = DIGITS / "model.onnx"
RUN_DIGITS = ["pellucid", "run", MODEL, "--input", DIGITS / "input.npy"]
DUMP, BUFFER = "run.etdp", "run.etdp.bin"
FILES = ["--etdump-path", DUMP, "--debug-output-path", BUFFER]

# The stock Inspector refuses these, so a dump has their bits under another dtype.
STAND_INS = {torch.bfloat16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
DTYPES = "BOOL UINT8 INT8 UINT16 INT16 UINT32 INT32 UINT64 INT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"

LOOP = """
trips (float[3] x) => (float[3] y) {
    count = Constant<value = int64 {3}>()
    y = Loop(count, , x) <body = body (int64 i, bool more, float[3] v) => (bool more, float[3] w) {
        s = Sigmoid(v)
        p = Mul(v, s)
        w = Add(p, x)
    }>
}
"""

Call = Callable[..., str]
Bits = tuple[torch.dtype, tuple[int, ...], bytes]


def require(found: object, expected: object, what: str) -> None:
    if found != expected:
        sys.exit(f"{what}: the stock Inspector has {found!s:.300}, and pellucid {expected!s:.300}")


def bits(tensor: torch.Tensor) -> Bits:
    elements = tensor.flatten().view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
    return STAND_INS.get(tensor.dtype, tensor.dtype), tuple(tensor.shape), elements


def write_model(text: str) -> str:
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)
    onnx.save(model, "model.onnx")
    return "model.onnx"


def timings(call: Call) -> None:
    call(*RUN_DIGITS, *FILES, "--runs", 5)


def several_runs(call: Call) -> None:
    call(*RUN_DIGITS, *FILES, "--runs", 3, "--dump-intermediate-outputs")


def differing_inputs(call: Call) -> None:
    images = np.load(DIGITS / "input.npy")
    files = {"a.npy": images[:2], "b.npy": images[2:4], "c.npy": images[4:]}
    for name, part in files.items():
        np.save(name, part)
    call("record", MODEL, DUMP, *files)


def nan(call: Call) -> None:
    model = write_model("roots (float[3] x) => (float[3] y) { r = Sqrt(x) y = Log(r) }")
    np.save("x.npy", np.array([-1, 0, 4], np.float32))
    call("record", model, DUMP, "x.npy", "x.npy")


def full_buffer(call: Call) -> None:
    call(*RUN_DIGITS, *FILES, "--dump-intermediate-outputs", "--debug-buffer-size", 50_000)


def every_dtype(call: Call) -> None:
    names = DTYPES.split()
    outputs = ", ".join(f"{name.lower()}[N] as_{name}" for name in names)
    casts = [f"as_{name} = Cast<to = {getattr(onnx.TensorProto, name)}>(x)" for name in names]
    scalar = "total = ReduceSum<keepdims = 0>(x)"
    model = write_model(
        f"casts (float[N] x) => ({outputs}, float total) {{ {' '.join(casts)} {scalar} }}"
    )
    np.save("some.npy", np.array([0, 1.5, 100], np.float32))
    np.save("none.npy", np.zeros(0, np.float32))
    call("record", model, DUMP, "some.npy", "none.npy")


def loop(call: Call) -> None:
    call("pellucid", "run", write_model(LOOP), *FILES, "--dump-intermediate-outputs")


def compare_times(stock: Any, ours: list[dict[str, Any]]) -> int:
    """`ours` are the runs that the stock Inspector has as one block."""
    # It has a row for each trip of a loop, which pellucid sums.
    found: dict[int | None, np.ndarray] = {}
    for event in (event for event in stock.events if event.perf_data):
        kernel = event._instruction_id if event.is_delegated_op else None
        found[kernel] = found.get(kernel, 0) + np.array(event.perf_data.raw)
        if kernel is not None:
            [described] = [e for e in ours[0]["events"] if e["instruction"] == kernel]
            columns = {"debug_handles": described["handles"], "ops": described["ops"]}
            require(event.delegate_debug_metadatas, columns, event.name)
    expected: dict[int | None, list[int]] = {}
    for event in (event for run in ours for event in run["events"] if event["raw_ms"]):
        expected.setdefault(event["instruction"], []).append(round(event["raw_ms"][0] * 1e6))
    nanoseconds = {kernel: np.rint(ms * 1e6).astype(int).tolist() for kernel, ms in found.items()}
    require(nanoseconds, expected, "times")
    return sum(map(len, expected.values()))


def compare_tensors(stock: Any, ours: dict[str, Any], values: dict[str, torch.Tensor]) -> int:
    def held(tensors: list[dict[str, Any]]) -> list[Bits]:
        return [bits(values[tensor["name"]]) for tensor in tensors if not tensor["left_out"]]

    def read(data: list[Any] | None) -> list[Bits]:
        return [bits(tensor) for tensor in data or [] if tensor is not None]

    found: Counter[tuple[int | None, Bits]] = Counter()
    for event in (event for event in stock.events if event.is_delegated_op):
        kernel = event._instruction_id if event._instruction_id != -1 else None
        found.update((kernel, tensor) for tensor in read(event.debug_data))
        # A value that is no kernel's output has a row of its own: `v12 name @trip`.
        name = "".join(event.name.split(" ")[1:])
        if event.name.startswith("v") and name in values:
            require(read(event.debug_data), [bits(values[name])], event.name)
    expected = Counter((e["instruction"], x) for e in ours["events"] for x in held(e["tensors"]))
    require(found, expected, "tensors")
    require(read(stock.run_output), held(ours["outputs"]), "outputs")
    return expected.total() + len(read(stock.run_output))


def compare(call: Call) -> str:
    def inspect(*flags: object) -> list[dict[str, Any]]:
        return json.loads(call("pellucid", "inspect", DUMP, "--json", *flags))["blocks"]

    has_tensors = Path(BUFFER).exists()
    inspector = Inspector(
        etdump_path=DUMP,
        debug_buffer_path=BUFFER if has_tensors else None,
        delegate_metadata_parser=lambda metadata: json.loads(metadata[0]) if metadata else {},
    )
    inspector.print_data_tabular(file=io.StringIO())
    rows, blocks = len(inspector.to_dataframe()), inspector.event_blocks
    count = sum(block["runs"] for block in inspect())
    runs = [inspect("--run", number)[0] for number in range(count)]
    # It gathers runs with timings alone into one block, for percentiles.
    groups = [[run] for run in runs] if has_tensors else [runs]
    require(len(blocks), len(groups), "blocks")
    times, tensors = sum(map(compare_times, blocks, groups)), 0
    for number, run in enumerate(runs if has_tensors else []):
        inspect("--run", number, "--extract", f"{number}.safetensors")
        tensors += compare_tensors(blocks[number], run, load_file(f"{number}.safetensors"))
    return f"runs: {count}, rows: {rows:2}; the same {times:2} times and {tensors:2} tensors"


def main() -> None:
    warnings.filterwarnings("ignore", module="executorch")
    binaries = Path(sys.argv[1]).resolve()

    def call(program: str, *words: object) -> str:
        done = subprocess.run(
            [binaries / program, *map(str, words)], capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(done.stderr)
        return done.stdout

    for case in (timings, several_runs, differing_inputs, nan, full_buffer, every_dtype, loop):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            case(call)
            print(f"{case.__name__:17} {compare(call)}", flush=True)


if __name__ == "__main__":
    main()
