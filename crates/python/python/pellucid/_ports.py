"""A model's inputs and outputs, as ONNX Runtime describes them."""

from dataclasses import dataclass
from typing import Any

from ._types import TYPES

_NAMES = {element.short: element.name for element in TYPES}
Port = dict[str, Any]


@dataclass(frozen=True)
class NodeArg:
    """An input or an output."""

    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[int | str | None]
    """A size that may vary is its name, or `None` if the file gives it none."""


def inputs(about: dict[str, Any], optional: bool) -> list[NodeArg]:
    ports = [port for port in about["inputs"] if port["optional"] == optional]
    return [_node_arg(port, about["unnamed"]) for port in ports]


def outputs(about: dict[str, Any]) -> list[NodeArg]:
    names = {size for port in about["inputs"] for size in port["shape"] or []}
    names -= set(about["unnamed"])

    def refine(declared: Port, inferred: Port) -> Port:
        """What the file claims, with what compiling has added to it."""

        def size(claimed: int | str | None, found: int | str) -> int | str | None:
            if isinstance(found, int):
                return found
            if claimed is not None and claimed not in about["unnamed"]:
                return claimed
            return found if found in names else None

        found = inferred["shape"] or []
        claimed = declared["shape"] or []
        claimed = claimed if len(claimed) == len(found) else [None] * len(found)
        return inferred | {"shape": list(map(size, claimed, found))}

    ports = about["outputs"]
    if about["inferred"]:
        ports = map(refine, ports, about["inferred"])
    return [_node_arg(port, about["unnamed"]) for port in ports]


def _node_arg(port: Port, unnamed: list[str]) -> NodeArg:
    element = _NAMES.get(port["dtype"], "undefined")
    kind = port.get("kind", {})
    shape = [None if size in unnamed else size for size in port["shape"] or []]
    if kind == "sequence":
        return NodeArg(port["name"], f"seq(tensor({element}))", [])
    if "maps_by_name" in kind or "maps_by_number" in kind:
        key = "string" if "maps_by_name" in kind else "int64"
        return NodeArg(port["name"], f"seq(map({key},tensor(float)))", [])
    return NodeArg(port["name"], f"tensor({'string' if 'labels' in kind else element})", shape)
