#!/usr/bin/env python3
"""Measure what each pass is worth: how many times as long a workload takes without it.

    worth.py ZOO PELLUCID [MODEL ...]

It takes each model's first workload, and the passes that rewrite it. A ratio is of the least times
on one thread, over rounds in which the settings take turns.
"""

import argparse
import json
import math
import sys
from collections import defaultdict
from pathlib import Path

from compare import call, workloads

ROUNDS = 3
SECONDS = 0.1


def slowdowns(binary: Path, inputs: Path) -> dict[str, float]:
    model = inputs.with_name("model.onnx")
    rewrites = json.loads(call(binary, "show", model, "--json"))["rewrites"]
    settings = {rewrite["pass"]: [f"--passes=-{rewrite['pass']}"] for rewrite in rewrites}
    settings |= {"all of them": ["--no-optimize"], "none": []}
    bench = [binary, "bench", model, "--input", inputs, "--threads", 1, "--seconds", SECONDS]
    least = dict.fromkeys(settings, math.inf)
    for _ in range(ROUNDS):
        for name, flags in settings.items():
            least[name] = min(least[name], json.loads(call(*bench, *flags, "--json"))["min_ms"])
    return {name: ms / least["none"] for name, ms in least.items() if name != "none"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("pellucid", type=Path)
    parser.add_argument("models", nargs="*")
    args = parser.parse_args()
    firsts = {
        path.parent.name: path for path in reversed(workloads(args.zoo, args.models).values())
    }
    if not firsts:
        sys.exit(f"no workload in {args.zoo}: build it with export.py")
    ratios: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for model, inputs in firsts.items():
        measured = slowdowns(args.pellucid, inputs)
        print(f"{model:22}", ", ".join(f"{n} {r:.2f}" for n, r in measured.items()), flush=True)
        for name, ratio in measured.items():
            ratios[name].append((ratio, model))
    print()
    for name, found in sorted(ratios.items(), key=lambda item: max(item[1]), reverse=True):
        print(f"{name:22}", ", ".join(f"{m} {r:.2f}" for r, m in sorted(found, reverse=True)))


if __name__ == "__main__":
    main()
