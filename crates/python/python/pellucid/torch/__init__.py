"""Compares pellucid with eager PyTorch, node by node."""

import io
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._debug import diff
from .._options import SessionOptions
from .._results import Comparison
from .._session import InferenceSession
from ._boundaries import export_beside_eager
from ._values import node_values, to_numpy

__all__ = ["compare"]


def compare(
    module: torch.nn.Module,
    args: tuple[Any, ...] | torch.Tensor,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    options: SessionOptions | None = None,
) -> Comparison:
    """Exports `module`, runs it with every value tapped, and compares each with eager PyTorch's.

    Besides its `module`, each row has a `source`: the `file:line` that made the node, or `None`.
    `dynamic_shapes` goes to `torch.export.export`. The arguments and buffers are not changed.
    """
    args, kwargs = (args,) if isinstance(args, torch.Tensor) else tuple(args), dict(kwargs or {})
    program, eager = export_beside_eager(module, args, kwargs, dynamic_shapes)
    archive = io.BytesIO()
    torch.export.save(program, archive)
    session = InferenceSession(archive.getvalue(), options)

    specs = program.graph_signature.input_specs
    names = [spec.arg.name for spec in specs if spec.kind.name == "USER_INPUT"]
    inputs = dict(zip(names, pytree.tree_leaves((args, kwargs)), strict=True))
    feed = {port.name: to_numpy(inputs[port.name]) for port in session.get_inputs()}
    against = node_values(program, inputs, eager)
    comparison = diff(session, feed, against=against, rtol=rtol, atol=atol)

    # A value in a branch has its graph's path before its name; one in a block has not.
    traces: dict[str, str] = {}
    for path, part in program.graph_module.named_modules():
        for node in part.graph.nodes:
            for name in (node.name, f"{path}.{node.name}"):
                traces.setdefault(name, node.stack_trace or "")
    for row in comparison.rows:
        row["source"] = _source(traces.get(row.value) or traces.get(row.node, ""))
    return comparison


def _source(stack_trace: str) -> str | None:
    """The innermost place outside PyTorch, or else the innermost."""
    places = [
        f"{file}:{line}" for file, line in re.findall(r'File "(.*)", line (\d+)', stack_trace)
    ]
    own = [place for place in places if not place.startswith(f"{torch.__path__[0]}/")]
    return next(reversed(own or places), None)
