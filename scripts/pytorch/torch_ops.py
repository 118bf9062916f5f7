#!/usr/bin/env python3
"""Write PyTorch's own operator samples (its OpInfo database) as .pt2 test folders.

    torch_ops.py DIR [SEED [FOLDER ...]]

A folder holds up to six samples of one operator in one dtype, as one exported program, with eager
PyTorch's results. Left out: operators that are random or leave memory unset, sparse, complex and
prototype ones, linear-algebra solvers, special functions, and whatever torch.export cannot export.

With names of f16 folders it writes only those, and their results are what PyTorch computes in f64
from the same inputs, rounded once. That tells PyTorch's own rounding from a fault.
"""

import json
import logging
import random
import sys
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

LEFT_OUT = (
    "rand empty dropout bernoulli multinomial normal uniform exponential geometric cauchy rrelu "
    "fractional sparse masked. jiterator linalg. special. signal. fft. complex polar as_strided "
    "resize _segment _unsafe torch.ops _backward _legit _with_update cholesky lu_ svd qr geqrf "
    "triangular_solve pinverse logdet matrix_exp gamma i0 histogram"
)
TOLERANCES = {
    torch.float32: {"rtol": 1e-3, "atol": 1e-4},
    torch.float16: {"rtol": 1e-2, "atol": 1e-2},
    torch.int64: {"rtol": 1e-3, "atol": 1e-4},
}


def is_left_out(name: str) -> bool:
    kept = name in ("linalg.vector_norm", "nn.functional.normalize")
    return name == "lu" or (not kept and any(word in name for word in LEFT_OUT.split()))


def is_plain(sample: Any) -> bool:
    leaves = pytree.tree_leaves((sample.input, sample.args, sample.kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    return all(
        t.numel() < 3000 and not t.is_complex() and t.layout == torch.strided for t in tensors
    )


def write(folder: Path, op: Any, samples: list[Any], dtype: torch.dtype, wide: bool) -> None:
    leaves, structure = pytree.tree_flatten([(s.input, s.args, s.kwargs) for s in samples])
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    class Calls(torch.nn.Module):
        def forward(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
            fed = dict(zip(places, tensors, strict=True))
            calls = pytree.tree_unflatten([fed.get(*leaf) for leaf in enumerate(leaves)], structure)
            results = [op.op(first, *args, **kwargs) for first, args, kwargs in calls]
            return [result.clone() for result in pytree.tree_leaves(results)]

    inputs = [leaves[place].detach().contiguous().clone() for place in places]
    outputs = Calls()([tensor.clone() for tensor in inputs])
    if wide:
        exact = Calls()([x.double() if x.dtype == dtype else x.clone() for x in inputs])
        outputs = [result.to(own.dtype) for result, own in zip(exact, outputs, strict=True)]
    program = torch.export.export(Calls(), ([tensor.clone() for tensor in inputs],))
    program.example_inputs = None
    names = program.graph_signature
    sides = {
        "input": zip(names.user_inputs, inputs, strict=False),
        "output": zip(names.user_outputs, outputs, strict=False),
    }
    files = {
        f"{side}_{index}.pb": onnx.numpy_helper.from_array(tensor.detach().numpy(), name)
        for side, pairs in sides.items()
        for index, (name, tensor) in enumerate(pairs)
    }
    if not outputs or any(tensor.is_complex() for tensor in outputs):
        return
    folder.mkdir(parents=True, exist_ok=True)
    torch.export.save(program, folder / "model.pt2")
    (folder / "data.json").write_text(json.dumps(TOLERANCES[dtype]))
    (folder / "test_data_set_0").mkdir(exist_ok=True)
    for name, tensor in files.items():
        onnx.save_tensor(tensor, folder / "test_data_set_0" / name)


def main(root: Path, seed: int, widened: list[str]) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    for op in op_db:
        for dtype in TOLERANCES:
            if is_left_out(op.name) or dtype not in op.supported_dtypes("cpu"):
                continue
            folder = root / f"{op.full_name}-{str(dtype).removeprefix('torch.')}"
            if widened and folder.name not in widened:
                continue
            try:
                torch.manual_seed(seed)
                samples = list(filter(is_plain, op.sample_inputs("cpu", dtype, set_seed=False)))
                random.Random(seed).shuffle(samples)
                write(folder, op, samples[:6], dtype, bool(widened))
            except Exception:  # PyTorch itself cannot run, export or save it
                (folder / "model.pt2").unlink(missing_ok=True)
    print(len(list(root.glob("*/model.pt2"))), "folders")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0, sys.argv[3:])
