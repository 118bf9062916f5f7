#!/usr/bin/env python3
"""Check a zoo model's outputs with each pass alone, with each removed, and at every tenth limit.

    switches.py ZOO PELLUCID [MODEL ...]

The default model is minilm. The measure and the tolerance are those of compare.py.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from compare import DEFAULT_TOLERANCE, TOLERANCE, call, output_error, workloads

LIMIT_STEP = 10


def settings(binary: Path, model: Path) -> Iterator[tuple[str, str]]:
    for entry in json.loads(call(binary, "passes", "--json")):
        yield "PELLUCID_PASSES", entry["name"]
        yield "PELLUCID_PASSES", f"-{entry['name']}"
    rewrites = json.loads(call(binary, "show", model, "--json"))["rewrites"]
    for limit in range(0, len(rewrites) + LIMIT_STEP, LIMIT_STEP):
        yield "PELLUCID_OPT_LIMIT", str(limit)


def is_right(binary: Path, name: str, inputs: Path, variable: str, value: str) -> bool:
    try:
        with patch.dict(os.environ, {variable: value}):
            error = output_error(binary, inputs.with_name("model.onnx"), inputs, 1)
        right = bool(error <= TOLERANCE.get(inputs.parent.name, DEFAULT_TOLERANCE))
        outcome = f"error {error:.0e}"
    except RuntimeError as failure:
        right, outcome = False, str(failure)
    print(f"{'ok' if right else 'FAILED':6} {name} {variable}={value}: {outcome}", flush=True)
    return right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("pellucid", type=Path)
    parser.add_argument("models", nargs="*", default=["minilm"])
    args = parser.parse_args()
    chosen = workloads(args.zoo, args.models)
    if not chosen:
        sys.exit(f"no workload in {args.zoo}: build it with export.py")
    results = [
        is_right(args.pellucid, name, inputs, *setting)
        for name, inputs in chosen.items()
        for setting in settings(args.pellucid, inputs.with_name("model.onnx"))
    ]
    print(f"{sum(results)} passed, {results.count(False)} failed")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
