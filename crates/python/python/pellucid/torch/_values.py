"""PyTorch's value for each node of an exported program."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ._boundaries import alike, copies, eager_index, same

_BLOCKS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")


def to_numpy(value: torch.Tensor | float) -> NDArray[Any]:
    """A copy, with bfloat16 widened."""
    if not isinstance(value, torch.Tensor):
        return np.array(value)
    return np.array((value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True))


class _Interpreter(torch.fx.Interpreter):
    """Runs PyTorch's kernels, and goes on from eager mode's value wherever that is known."""

    def __init__(
        self, module: torch.fx.GraphModule, eager: list[torch.Tensor], values: dict[str, Any]
    ) -> None:
        super().__init__(module)
        self.eager, self.values = eager, values

    def run_node(self, node: torch.fx.Node) -> Any:
        result = seen = super().run_node(node)
        if node.op == "get_attr" and any(str(user.target) in _BLOCKS for user in node.users):
            return _Interpreter(result, self.eager, self.values).run
        if node.op != "call_function" or not isinstance(result, torch.Tensor | int | float):
            return result
        # A size inherits the metadata of its tensor.
        if isinstance(result, torch.Tensor) and (index := eager_index(node)) is not None:
            seen = self.eager[index]
            if alike(seen, result) and not same(seen, result):
                result = copies(seen)
        self.values[node.name] = to_numpy(seen)
        return result


def node_values(
    program: torch.export.ExportedProgram, inputs: Mapping[str, Any], eager: list[torch.Tensor]
) -> dict[str, NDArray[Any]]:
    weights = {**program.constants, **program.state_dict}
    # The program shares its buffers with the module, and may write to them.
    weights |= copies({name: weights[name] for name in program.graph_signature.buffers})
    arguments = [
        copies(inputs[spec.arg.name]) if spec.target is None else weights[spec.target]
        for spec in program.graph_signature.input_specs
    ]
    values: dict[str, NDArray[Any]] = {}
    with torch.no_grad():
        _Interpreter(program.graph_module, eager, values).run(*arguments)
    return values
