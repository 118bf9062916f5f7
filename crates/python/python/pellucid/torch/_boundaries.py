"""Ties the tensors that enter and leave each module in eager mode to nodes of the exported graph.

The exported graph cannot show where eager mode differs from it, and eager mode has no nodes: the
calls of modules are what the two have in common.
"""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.utils import _pytree as pytree

# The key, in a node's custom metadata, of the index of its eager value.
_EAGER = "pellucid_eager"


class _Boundary(NamedTuple):
    module: str
    leaving: bool
    call: int
    position: str


_Visitor = Callable[[_Boundary, torch.Tensor], torch.Tensor]


@contextmanager
def _watching(root: torch.nn.Module, visit: _Visitor) -> Iterator[None]:
    """Shows `visit` each tensor that a module takes or returns, and lets it put in another."""
    calls: Counter[tuple[str, bool]] = Counter()

    def cross(module: str, leaving: bool, tree: Any) -> Any:
        # The branches of `torch.cond` are traced apart, by Dynamo.
        if torch.compiler.is_dynamo_compiling():
            return None
        calls[module, leaving] += 1
        at = partial(_Boundary, module, leaving, calls[module, leaving])
        found, structure = pytree.tree_flatten_with_path(tree)
        leaves = [visit(at(pytree.keystr(p)), x) if torch.is_tensor(x) else x for p, x in found]
        unchanged = all(new is old for new, (_, old) in zip(leaves, found, strict=True))
        return None if unchanged else pytree.tree_unflatten(leaves, structure)

    def enter(name: str, _module: Any, args: Any, kwargs: Any) -> Any:
        return cross(name, False, (args, kwargs))

    def leave(name: str, _module: Any, _args: Any, output: Any) -> Any:
        return cross(name, True, output)

    with ExitStack() as hooks:
        for name, module in root.named_modules():
            hooks.push(module.register_forward_pre_hook(partial(enter, name), with_kwargs=True))
            hooks.push(module.register_forward_hook(partial(leave, name)))
        yield


def copies(tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), tree)


def same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return alike(a, b) and bool(torch.allclose(a, b, rtol=0, atol=0, equal_nan=True))


def alike(a: torch.Tensor, b: torch.Tensor) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype)


def eager_index(node: torch.fx.Node) -> int | None:
    index: int | None = node.meta.get("custom", {}).get(_EAGER)
    return index


def _may_have_changed(node: torch.fx.Node) -> bool:
    """Whether an in-place operator came after it, which may have written through a view."""
    while (node := node.next).op != "root":
        if isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable:
            return True
    return False


def _blame(node: torch.fx.Node, root: torch.nn.Module, boundary: _Boundary) -> None:
    """Puts a node that a hook made down to the module whose code ran just before the hook."""
    stack = list(node.meta["nn_module_stack"].items())
    stack = stack if boundary.leaving or len(stack) == 1 else stack[:-1]
    node.meta["nn_module_stack"] = dict(stack)
    forward = inspect.unwrap(root.get_submodule(stack[-1][1][0]).forward)
    if code := getattr(forward, "__code__", None):
        place = f'File "{code.co_filename}", line {code.co_firstlineno}, in forward\n'
        node.meta["stack_trace"] = place


def export_beside_eager(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> tuple[torch.export.ExportedProgram, list[torch.Tensor]]:
    """The exported program, and the eager values that `eager_index` points its nodes to."""
    seen: dict[_Boundary, torch.Tensor] = {}
    tied: list[torch.Tensor] = []
    added: dict[int, _Boundary] = {}

    def record(boundary: _Boundary, tensor: torch.Tensor) -> torch.Tensor:
        seen[boundary] = copies(tensor)
        return tensor

    def tie(boundary: _Boundary, tensor: torch.Tensor) -> torch.Tensor:
        value, mode = seen.pop(boundary, None), get_proxy_mode()
        slot = mode and get_proxy_slot(tensor, mode.tracer, None)
        if value is None or slot is None:
            return tensor
        node = slot.proxy.node
        index = eager_index(node)
        if index is not None and same(tied[index], value):
            return tensor
        if index is not None or _may_have_changed(node):
            # No node stands for the tensor as it is here, so one is added.
            tensor = torch.ops.aten.alias.default(tensor)
            node = get_proxy_slot(tensor, mode.tracer).proxy.node
            added[len(tied)] = boundary
        node.meta["custom"] = {**node.meta.get("custom", {}), _EAGER: len(tied)}
        tied.append(value)
        return tensor

    with _watching(module, record), torch.no_grad():
        buffers = copies(dict(module.named_buffers()))
        torch.func.functional_call(module, buffers, copies(args), copies(kwargs))
    with _watching(module, tie):
        program = torch.export.export(
            module, copies(args), copies(kwargs), dynamic_shapes=dynamic_shapes, strict=False
        )
    for node in program.graph.nodes:
        if (index := eager_index(node)) is not None and index in added:
            _blame(node, module, added[index])
    return program, tied
