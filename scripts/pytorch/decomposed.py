"""Prints the ATen operators that `run_decompositions()` replaces by others.

decomposed.py > crates/pt2/src/aten/decomposed.txt
"""

import textwrap

import torch


def main() -> None:
    table = torch.export.default_decompositions().materialize()
    names = {op.name().split(".")[0] for op in table}
    listed = sorted(name.removeprefix("aten::") for name in names if name.startswith("aten::"))
    print(textwrap.fill(" ".join(listed), 100))


if __name__ == "__main__":
    main()
