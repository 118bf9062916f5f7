#!/usr/bin/env python3
"""Check what taps show of the zoo's models, and that they change no bit of any output.

    taps.py ZOO PELLUCID [--bits] [MODEL ...]

For each workload:
- the outputs have the same bits with no taps, all taps and random ones, on 1 and 2 threads, and
  so has each value that is tapped;
- `inspect --extract` gives at least 99% of the float values that the model's nodes output;
- each value matches that of ONNX Runtime with no optimization, within a thousandth of its range;
- ten runs into the file sink take hardly more memory than one.

With --bits, only the first is checked. That is for the published zoo, whose halves, random numbers
and ill-conditioned models no fixed bound fits; hunts.py compares those with ONNX Runtime.
"""

import argparse
import json
import os
import random
import sys
import tempfile
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", PELLUCID_SEED="0")

import numpy as np
import onnx
import onnxruntime as ort
from compare import DEFAULT_TOLERANCE, call, workloads

LEAST_COVERAGE = 0.99
# Masks hold numbers beyond this, beside which every other error would look small.
HUGE = 1e30
# Memory may grow by this share of the bytes dumped, or by the floor: events are kept until the end.
MOST_GROWTH, GROWTH_FLOOR = 0.05, 16e6
RUNS = 10
QUANTIZERS = {"QuantizeLinear", "DynamicQuantizeLinear"}

Values = dict[str, np.ndarray]


def follow_quantizers(model: onnx.ModelProto, ours: Values) -> Values:
    """Has the readers of each quantizer read our result of it instead, and gives the feed for that.

    Else one element that rounds to the next step would blur the comparison of all later values.
    """
    quantizers = [node for node in model.graph.node if node.op_type in QUANTIZERS]
    names = {name: f"{name}:ours" for node in quantizers for name in node.output}
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    for name, fed in names.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(ours[name].dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(fed, dtype, ours[name].shape))
    return {fed: ours[name] for name, fed in names.items()}


def unoptimized_values(model: onnx.ModelProto, feed: Values) -> Values:
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = ort.InferenceSession(model.SerializeToString(), options)
    return dict(zip(names, session.run(names, feed), strict=True))


def error(found: np.ndarray, expected: np.ndarray) -> float:
    """The largest error, as a share of the largest magnitude that is no mask's."""
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return float("inf")
    if found.dtype in (np.uint8, np.int8):
        # A quantizer's input may lie on the edge between two steps, but only for a few elements.
        steps = np.abs(found.astype(int) - expected)
        return float(steps.mean() if steps.max(initial=0) <= 1 else np.inf) if steps.size else 0.0
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    usual = np.abs(expected) < HUGE
    if not np.allclose(found[~usual], expected[~usual], equal_nan=True):
        return float("inf")
    gap = np.nan_to_num(np.abs(found[usual] - expected[usual]), nan=np.inf).max(initial=0)
    return float(gap / max(np.abs(expected[usual]).max(initial=0), 1e-30))


def require_bits(found: Values, expected: Values, what: str) -> None:
    for name, value in found.items():
        if (value.shape, value.tobytes()) != (expected[name].shape, expected[name].tobytes()):
            raise RuntimeError(f"{name} has other bits {what}")


class Workload:
    def __init__(self, binary: Path, inputs: Path, folder: Path) -> None:
        self.binary, self.folder, self.dump = binary, folder, folder / "run.etdp"
        self.command = [binary, "run", inputs.with_name("model.onnx"), "--input", inputs]

    def outputs(self, threads: int, flags: list[str]) -> Values:
        dump = ["--etdump-path", self.dump] if flags else []
        path = self.folder / "outputs.npz"
        call(*self.command, "--threads", threads, "--output", path, *dump, *flags)
        return dict(np.load(path))

    def dumped(self) -> tuple[Values, dict[str, str]]:
        """The values of the last dump, and their locations."""
        path = self.folder / "values.npz"
        report = call(self.binary, "inspect", self.dump, "--extract", path, "--json")
        events = json.loads(report)["blocks"][0]["events"]
        tensors = [tensor for event in events for tensor in event["tensors"]]
        return dict(np.load(path)), {tensor["name"]: tensor["location"] for tensor in tensors}

    def check_bits(self, nodes: int) -> tuple[Values, dict[str, str]]:
        """Gives what `dumped` does for a full dump."""
        plain, everything = self.outputs(1, []), ["--dump-intermediate-outputs"]
        require_bits(self.outputs(2, []), plain, "on 2 threads")
        require_bits(self.outputs(1, everything), plain, "with all taps")
        values, locations = self.dumped()
        choices = random.Random(0)

        def subset(share: float) -> list[str]:
            handles = choices.sample(range(1, nodes + 1), int(share * nodes) + 1)
            return [f"--tap=handle:{handle}" for handle in handles]

        trials = [(threads, subset(share)) for threads in (1, 2) for share in (0.1, 0.5)]
        for threads, flags in [(2, everything), *trials]:
            what = f"on {threads} threads with {' '.join(flags)[:60]}"
            require_bits(self.outputs(threads, flags), plain, what)
            require_bits(self.dumped()[0], values, what)
        return values, locations

    def peak_and_dumped_bytes(self, runs: int) -> tuple[int, int]:
        flags = ["--etdump-path", self.dump, "--tap", "exact", "--runs", runs, "--threads", 1]
        # A child's peak starts at its parent's, so a new and small process has to be the parent.
        measure = (
            "import resource, subprocess, sys;"
            "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        peak = int(call(sys.executable, "-S", "-c", measure, *self.command, *flags))
        unit = 1 if sys.platform == "darwin" else 1024
        return peak * unit, self.dump.with_suffix(".etdp.bin").stat().st_size

    def check_memory(self) -> str:
        (low, few), (high, many) = map(self.peak_and_dumped_bytes, (1, RUNS))
        report = f"{(high - low) / 1e6:+.1f} MB of memory for {(many - few) / 1e6:.0f} MB more"
        if high - low > max(MOST_GROWTH * (many - few), GROWTH_FLOOR):
            raise RuntimeError(report)
        return report


def check(binary: Path, inputs: Path, only_bits: bool) -> str:
    model = onnx.load(inputs.with_name("model.onnx"))
    with tempfile.TemporaryDirectory() as folder:
        workload = Workload(binary, inputs, Path(folder))
        values, locations = workload.check_bits(len(model.graph.node))
        if only_bits:
            return f"{len(values):4} values"
        memory = workload.check_memory()
    expected = unoptimized_values(model, dict(np.load(inputs)) | follow_quantizers(model, values))
    floats = [name for name, value in expected.items() if value.dtype.kind == "f"]
    found = [locations[name] for name in floats if name in values]
    if len(found) < LEAST_COVERAGE * len(floats):
        raise RuntimeError(f"only {len(found)} of {len(floats)} float values")
    worst, name = max((error(values[n], expected[n]), n) for n in expected if n in values)
    if worst > DEFAULT_TOLERANCE:
        raise RuntimeError(f"{name} differs from ONNX Runtime's by {worst:.1e}")
    shares = [f"{found.count(kind) / len(floats):4.0%} {kind}" for kind in ("exact", "recomputed")]
    return f"{len(found):4} of {len(floats):4}  {'  '.join(shares)}  error {worst:.0e}  {memory}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("pellucid", type=Path)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--bits", action="store_true", help="check only that no bit changes")
    args = parser.parse_intermixed_args()
    chosen, failures = workloads(args.zoo, args.models), 0
    if not chosen:
        sys.exit(f"no workload in {args.zoo}: build it with export.py")
    for name, inputs in chosen.items():
        try:
            print(f"{name:22} {check(args.pellucid, inputs, args.bits)}", flush=True)
        except RuntimeError as failure:
            print(f"{name:22} FAILED: {failure}", flush=True)
            failures += 1
    print(f"{len(chosen) - failures} passed, {failures} failed")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
