#!/usr/bin/env python3
"""Write a sweep of `interpolate` over modes, factors and sizes as .pt2 test folders.

    interpolate.py DIR

A folder is one mode, exported with dynamic sizes and run at several, or with one fixed size.
"""

import json
import sys
from itertools import product
from pathlib import Path
from typing import Any

import onnx
import torch

FACTORS = [0.3, 0.5, 0.7, 1.0, 1.01, 1.1, 1.2, 1.5, 1.7, 2.0, 7 / 3, 3.0]
TARGETS = [1, 3, 10, 21, 64]
# PyTorch changes kernels with the size of the result. Its guards refuse a result of one pixel.
SIDES: dict[int, list[tuple[int, ...]]] = {
    1: [(7,), (10,), (49,), (333,)],
    2: [(7, 9), (10, 21), (8, 90), (130, 7)],
    3: [(7, 9, 10), (11, 8, 7)],
}
LINEAR = {1: ["linear"], 2: ["bilinear", "bicubic"], 3: ["trilinear"]}


def modes(axes: int) -> list[dict[str, Any]]:
    filters = product(LINEAR[axes], [False, True], [False, True] if axes == 2 else [False])
    return [{"mode": "nearest"}, {"mode": "nearest-exact"}] + [
        {"mode": mode, "align_corners": corners, "antialias": antialias}
        for mode, corners, antialias in filters
    ]


class Sweep(torch.nn.Module):
    def __init__(self, mode: dict[str, Any]) -> None:
        super().__init__()
        self.settings = [{"scale_factor": factor, **mode} for factor in FACTORS]
        self.settings += [{"size": size, **mode} for size in TARGETS]

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        return [torch.nn.functional.interpolate(x, **setting) for setting in self.settings]


def write(folder: Path, sweep: Sweep, program: Any, inputs: list[torch.Tensor]) -> None:
    for number, x in enumerate(inputs):
        data = folder / f"test_data_set_{number}"
        data.mkdir(parents=True, exist_ok=True)
        for side, tensors in {"input": [x], "output": sweep(x)}.items():
            for index, tensor in enumerate(tensors):
                proto = onnx.numpy_helper.from_array(tensor.numpy())
                onnx.save_tensor(proto, data / f"{side}_{index}.pb")
    (folder / "data.json").write_text(json.dumps({"rtol": 1e-3, "atol": 1e-4}))
    torch.export.save(program, folder / "model.pt2")


def main(root: Path) -> None:
    torch.manual_seed(0)
    for axes, sides in SIDES.items():
        inputs = [torch.randn(1, 2, *side) for side in sides]
        free = {2 + axis: torch.export.Dim.DYNAMIC for axis in range(axes)}
        for mode in modes(axes):
            flags = [key for key, value in mode.items() if value is True]
            name, sweep = "-".join([f"{mode['mode']}{axes}d", *flags]), Sweep(mode)
            example = torch.randn(1, 2, *range(23, 23 + axes))
            dynamic = torch.export.export(sweep, (example,), dynamic_shapes=(free,))
            write(root / f"{name}-dynamic", sweep, dynamic, inputs)
            write(root / name, sweep, torch.export.export(sweep, (inputs[1],)), [inputs[1]])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
