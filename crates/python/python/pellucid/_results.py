"""Results: the command line's JSON, as dictionaries whose keys are attributes too."""

import html
import json
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from . import _native

if TYPE_CHECKING:
    import pandas

StrPath = str | os.PathLike[str]

# JSON spells a number that is not finite as a string, and these keys may hold one.
_MEASURES = frozenset({"l1", "mse", "snr", "max_abs", "sum", "min", "max", "mean", "std"})
_MEASURES |= {"gain", "input_error", "output_error", "error"}


class Record(dict[str, Any]):
    """A JSON object: `record.name` is `record["name"]`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"no field {name!r} among {list(self)}") from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


class Gap(Record):
    """The distance between two tensors. All are NaN if they cannot be compared."""

    l1: float
    mse: float
    snr: float
    max_abs: float


class Row(Record):
    """One value of the model, on both sides of a comparison."""

    value: str
    other: str | None
    """The name of the value that it was compared with."""
    handles: list[int]
    ops: list[str]
    node: str
    module: str | None
    location: str
    local: Gap | None
    """What this node alone adds."""
    accumulated: Gap | None
    """The gap between the two sides."""
    diverges: bool
    at_fault: str | None
    unchecked: str | None
    """`"host"` or `"expansion"`, if the reference shares the node's code."""


class Culprit(Record):
    """The first rewrite after which a check fails. Its pass is `culprit["pass"]`."""

    number: int
    handles: list[int]
    ops: list[str]
    avoid: str


def _record(fields: dict[str, Any]) -> Record:
    for key in fields.keys() & _MEASURES:
        if fields[key] in ("nan", "inf", "-inf"):
            fields[key] = float(fields[key])
    kinds: dict[str, type[Record]] = {"snr": Gap, "at_fault": Row, "avoid": Culprit}
    return next((kind for key, kind in kinds.items() if key in fields), Record)(fields)


def parse(text: str) -> Any:
    return json.loads(text, object_hook=_record)


def dataframe(rows: Iterable[Mapping[str, Any]]) -> "pandas.DataFrame":
    import pandas

    return pandas.DataFrame(list(rows))


class Report:
    """Shows itself as the command line's text, in a terminal or a notebook."""

    _text: str

    def __repr__(self) -> str:
        return self._text.rstrip()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


class Comparison(Report):
    """Every value of a run beside another side's, as in `pellucid diff --json`."""

    def __init__(self, comparison: _native.Comparison) -> None:
        found = parse(comparison.json())
        self.rows: list[Row] = found.rows
        self.verdict: str = found.verdict
        self.diverges: bool = found.diverges
        """Whether any row or any output does."""
        self.outputs: list[Record] = found.outputs
        self.amplifiers: list[Record] = found.amplifiers
        """The nodes that magnify the difference, the greatest `gain` first."""
        self.pinned: Record | None = found.pinned
        self.conditioning: Record | None = found.conditioning
        self.unpaired: Record | None = found.get("unpaired")
        self.layers: list[Record] = found.get("layers", [])
        """With `rank=True`: the `nodes` of each layer, the greatest `effect` first."""
        self.keep_in_float: Record | None = found.get("keep_in_float")
        """Its `nodes` are for `nodes_to_exclude` or `node_block_list`."""
        self.overflows: list[Record] = found.get("overflows", [])
        self._comparison, self._text = comparison, comparison.text()

    @property
    def first_divergence(self) -> Row | None:
        return next((row for row in self.rows if row.diverges), None)

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row for each value, with columns such as `local_snr` and `accumulated_mse`."""

        def flat(row: Row) -> dict[str, Any]:
            gaps = ("local", "accumulated")
            measures = {f"{g}_{key}": x for g in gaps for key, x in (row[g] or {}).items()}
            return {key: x for key, x in row.items() if key not in gaps} | measures

        return dataframe(map(flat, self.rows))

    def save_html(self, path: StrPath) -> None:
        """Writes one self-contained page that shows the graph, coloured by error."""
        self._comparison.save_html(path)


class Bisection(Report):
    """The search for the rewrite at fault, as in `pellucid bisect --json`."""

    def __init__(self, fields: str, text: str) -> None:
        found = parse(fields)
        self.culprit: Culprit | None = found.culprit
        self.finding: str = found.finding
        """`"passes"`, `"fails_unoptimized"`, `"rewrite"` or `"ill_conditioned"`."""
        self.conditioning: Record | None = found.conditioning
        self.amplifiers: list[Record] = found.amplifiers
        self.rewrites: int = found.rewrites
        self.trials: int = found.trials
        self._text = text


class NanOrigin(Report):
    """The node where a NaN or an infinity first appears."""

    def __init__(self, fields: str, text: str) -> None:
        self.node: Record = parse(fields).node
        """Its `handle`, `name`, `op`, `module`, `inputs` and `outputs`."""
        self._text = text
