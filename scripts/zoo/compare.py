#!/usr/bin/env python3
"""Check pellucid's outputs on the zoo and time it beside ONNX Runtime, in one run.

    compare.py ZOO PELLUCID [--threads N] [--openvino] [MODEL ...]

The engines take turns for several rounds, on the same cores. A speed-up is the peer's best time
over pellucid's, so above 1 means pellucid is faster: on a shared machine, medians move by half
between rounds and best times by a tenth. ONNX Runtime runs with every optimization on and its
inputs and outputs bound, which leaves about 2 us of Python in a call.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

# Both peers report usage to their makers unless told not to, before they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", CI="true")

import numpy as np
import onnxruntime as ort

ROUNDS = 5
SECONDS = 0.3
# Largest error allowed, as a share of the expected output's largest magnitude. A quantizer turns a
# last-bit difference into a whole step, so each figure is about twice what two right engines, or
# ONNX Runtime with and without its optimizer, differ by. `pellucid diff` judges node by node.
TOLERANCE = {
    "minilm_int8": 0.15,
    "minilm_f16": 3e-3,
    "mobilenet_v2_qdq": 0.1,
    "resnet50_qdq": 0.05,
    "smollm2_q4": 0.1,
    "smollm2_q8": 0.1,
}
DEFAULT_TOLERANCE = 1e-3
# Only the shape is checked: ONNX Runtime differs from itself there by more than the values' size.
CHAOTIC = {("kokoro", "waveform")}

CORES = sorted(os.sched_getaffinity(0))

Run = Callable[[], object]


def onnx_runtime(model: Path, feed: dict[str, np.ndarray], threads: int) -> Run:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = ort.InferenceSession(model, options)
    binding = session.io_binding()
    for name, value in feed.items():
        binding.bind_cpu_input(name, value)
    for output in session.get_outputs():
        binding.bind_output(output.name)
    return lambda: session.run_with_iobinding(binding)


def openvino(model: Path, feed: dict[str, np.ndarray], threads: int) -> Run:
    import openvino as ov

    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = ov.Core().compile_model(model, "CPU", config).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)


def time_peer(
    load: Callable[..., Run], model: Path, inputs: Path, threads: int
) -> dict[str, float]:
    feed = dict(np.load(inputs))
    start = time.perf_counter()
    run = load(model, feed, threads)
    run()
    ready = time.perf_counter() - start
    times: list[float] = []
    deadline = time.perf_counter() + SECONDS
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return {"best_ms": min(times) * 1e3, "ready_ms": ready * 1e3}


def call(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"exit {done.returncode}: {' '.join(done.stderr.split())[:150]}")
    return done.stdout


def time_pellucid(binary: Path, model: Path, inputs: Path, threads: int) -> dict[str, float]:
    flags = ["--input", inputs, "--threads", threads, "--seconds", SECONDS, "--json"]
    report = json.loads(call(binary, "bench", model, *flags))
    return {
        "best_ms": report["min_ms"],
        "ready_ms": report["load_ms"] + report["first_run_ms"],
        "peak_mb": report["peak_rss_mb"] or float("nan"),
    }


def output_error(binary: Path, model: Path, inputs: Path, threads: int) -> float:
    """The largest error of any output, as a share of that output's largest magnitude."""
    expected = np.load(inputs.with_name(inputs.name.replace(".in.", ".out.")))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "out.npz"
        call(binary, "run", model, "--input", inputs, "--threads", threads, "--output", path)
        actual = dict(np.load(path))
    errors = []
    for name, want in expected.items():
        got = actual.get(name)
        if got is None or (got.shape, got.dtype) != (want.shape, want.dtype):
            return float("inf")
        if (inputs.parent.name, name) not in CHAOTIC:
            errors.append(np.abs(got - want).max() / np.abs(want).max())
    return float(np.max(errors))


def measure(binary: Path, inputs: Path, threads: int, peers: list[Callable[..., Run]]) -> dict:
    model = inputs.with_name("model.onnx")
    error = output_error(binary, model, inputs, threads)
    if not error <= TOLERANCE.get(inputs.parent.name, DEFAULT_TOLERANCE):
        raise RuntimeError(f"wrong output, error {error:.1e}")
    os.sched_setaffinity(0, CORES[:threads])
    rounds = [
        (
            time_pellucid(binary, model, inputs, threads),
            {peer.__name__: time_peer(peer, model, inputs, threads) for peer in peers},
        )
        for _ in range(ROUNDS)
    ]

    def speedup(peer: str, figure: str) -> float:
        best = min(ours[figure] for ours, _ in rounds)
        return min(theirs[peer][figure] for _, theirs in rounds) / best

    return {
        "error": error,
        "ms": min(ours["best_ms"] for ours, _ in rounds),
        **{peer.__name__: speedup(peer.__name__, "best_ms") for peer in peers},
        "ready": speedup("onnx_runtime", "ready_ms"),
        "peak_mb": max(ours["peak_mb"] for ours, _ in rounds),
    }


def workloads(zoo: Path, models: list[str]) -> dict[str, Path]:
    return {
        f"{path.parent.name}/{path.name.removesuffix('.in.npz')}": path
        for path in sorted(zoo.glob("*/*.in.npz"))
        if not models or path.parent.name in models
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("pellucid", type=Path)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--openvino", action="store_true")
    args = parser.parse_intermixed_args()
    peers = [onnx_runtime, openvino] if args.openvino else [onnx_runtime]
    chosen = workloads(args.zoo, args.models)
    if not chosen:
        sys.exit(f"no workload in {args.zoo}: build it with export.py or published.py")
    speedups = []
    for name, inputs in chosen.items():
        try:
            row = measure(args.pellucid, inputs, args.threads, peers)
        except RuntimeError as failure:
            print(f"{name:22} FAILED: {failure}", flush=True)
            continue
        speedups.append(row["onnx_runtime"])
        versus = "  ".join(f"{row[peer.__name__]:5.2f}x {peer.__name__}" for peer in peers)
        first = f"first result {row['ready']:.2f}x  error {row['error']:.0e}"
        peak = f"peak {row['peak_mb']:.0f} MB"
        print(f"{name:22} {row['ms']:10.4f} ms  {versus}  {first}  {peak}", flush=True)
    mean = statistics.geometric_mean(speedups) if speedups else 0
    print(f"{len(speedups)} of {len(chosen)} right; geometric mean {mean:.2f}x ONNX Runtime")
    sys.exit(len(speedups) < len(chosen))


if __name__ == "__main__":
    main()
