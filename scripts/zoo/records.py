"""Checks `diff --etrecord` on small networks that ExecuTorch's own runtime has run.

Each is lowered with portable kernels and with XNNPACK. `diff` must find no divergence, have a row
for each of the stock Inspector's that has a small gap, and pin a spoiled tensor on its instruction.
The two dumps must also agree with each other. What ExecuTorch writes is kept in target/records.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

KEPT = Path(__file__).resolve().parents[2] / "target/records"
NETWORKS = ["encoder", "mobile", "heads", "recurrent"]
BACKENDS = ["portable", "xnnpack"]


def network(name: str) -> tuple[Any, Any]:
    """A module and its input."""
    import torch
    from torch import nn

    class Network(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
            self.convs = nn.Sequential(
                *(nn.Conv2d(4, 8, 1), nn.BatchNorm2d(8), nn.Hardswish()),
                *(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU6(), nn.Conv2d(8, 4, 1)),
            )
            self.table, self.cell = nn.Embedding(20, 16), nn.GRUCell(16, 16)
            self.left, self.right = nn.Linear(8, 8), nn.Linear(8, 8)

        def forward(self, x: torch.Tensor) -> Any:
            if name == "encoder":
                return self.layer(x)
            if name == "mobile":
                return nn.functional.interpolate(x + self.convs(x), scale_factor=2).mean((2, 3))
            if name == "heads":
                a, b = x.chunk(2, -1)
                left, right = self.left(a).sigmoid(), self.right(b).relu()
                return right.cumsum(0), left * right, *left.topk(3)
            first, second = self.table(x).unbind()
            return self.cell(second, self.cell(first))

    torch.manual_seed(0)
    shapes = {"encoder": (1, 6, 16), "mobile": (1, 4, 8, 8), "heads": (4, 16)}
    return Network().eval(), torch.randn(shapes[name]) if name in shapes else torch.randint(
        20, (2, 3)
    )


def record(name: str, backend: str, folder: Path) -> None:
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.devtools import Inspector
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    module, x = network(name)
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "input.npy", x.numpy())
    exported = torch.export.export(module, (x,))
    torch.export.save(exported, folder / "model.pt2")
    delegates = [XnnpackPartitioner()] if backend == "xnnpack" else []
    lowered = to_edge_transform_and_lower(exported, partitioner=delegates, generate_etrecord=True)
    program = lowered.to_executorch()
    etrecord = program.get_etrecord()
    etrecord.update_representative_inputs((x,))
    etrecord.save(str(folder / "etrecord.bin"))

    loaded = Runtime.get().load_program(program.buffer, enable_etdump=True, debug_buffer_size=2**20)
    loaded.load_method("forward").execute((x,))
    dump, buffer = str(folder / "etdump.etdp"), str(folder / "debug_output.bin")
    loaded.write_etdump_result_to_file(dump, buffer)
    stock = Inspector(dump, etrecord=str(folder / "etrecord.bin"), debug_buffer_path=buffer)
    try:
        table = stock.calculate_numeric_gap("MSE")
    except ValueError as error:
        print(f"the stock Inspector fails on {name}: {error!s:.100}")
        table = {"aot_ops": [], "gap": []}
    rows = zip(table["aot_ops"], table["gap"], strict=True)
    (folder / "stock.json").write_text(json.dumps([ops for ops, gap in rows if max(gap) < 1e-9]))


def pellucid(binary: Path, *words: object) -> Any:
    done = subprocess.run([binary, *map(str, words), "--json"], capture_output=True, text=True)
    if done.returncode > 1:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def dump_in(folder: Path) -> list[object]:
    return [folder / "etdump.etdp", "--etrecord", folder / "etrecord.bin"]


def check(binary: Path, folder: Path, scratch: Path) -> list[str]:
    """Gives what is wrong."""
    diff = ["diff", folder / "model.pt2", "--input", folder / "input.npy", "--against"]
    found = pellucid(binary, *diff, *dump_in(folder))
    problems = [found["verdict"]] if found["diverges"] else []
    stock = json.loads((folder / "stock.json").read_text())
    compared = {node for row in found["rows"] for node in row["nodes"]}
    problems += [f"no row for {nodes}" for nodes in stock if not compared & set(nodes)]

    pellucid(binary, "inspect", *dump_in(folder), "--extract", scratch / "values.npz")
    values, buffer = np.load(scratch / "values.npz"), (folder / "debug_output.bin").read_bytes()
    spoiled, earlier = 0, b""
    for row in found["rows"]:
        held = (value := values[row["other"]]).tobytes()
        # Replacing the bytes of a view or a slice would spoil what it was taken from, too.
        is_new, earlier = held not in earlier, earlier + held
        if is_new and value.dtype == np.float32 and value.any() and held in buffer:
            (scratch / "bad.bin").write_bytes(buffer.replace(held, (value * 1.01).tobytes()))
            flags = "--debug-output-path", scratch / "bad.bin"
            first = pellucid(binary, *diff, *dump_in(folder), *flags)["first_divergence"]
            spoiled += 1
            if (first and first["instruction"]) != row["instruction"]:
                problems.append(f"spoiling {row['other']} blames {first and first['value']}")
    print(f"{folder.name:20}{len(found['rows'])} rows, {len(stock)} stock, {spoiled} spoiled")
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    binary, problems = parser.parse_args().binary, []
    for name in NETWORKS:
        folders = [KEPT / f"{name}_{backend}" for backend in BACKENDS]
        for backend, folder in zip(BACKENDS, folders, strict=True):
            if not (folder / "stock.json").exists():
                record(name, backend, folder)
            with tempfile.TemporaryDirectory() as scratch:
                problems += [f"{folder.name}: {p}" for p in check(binary, folder, Path(scratch))]
        both = pellucid(binary, "diff", *dump_in(folders[0]), *dump_in(folders[1]))
        problems += [f"{name}: {both['verdict']}"] if both["diverges"] else []
    print(*problems, f"{len(problems)} problems", sep="\n")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
