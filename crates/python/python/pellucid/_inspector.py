"""What an ETDump holds."""

from typing import TYPE_CHECKING

from . import _native
from ._arrays import Array
from ._errors import InvalidArgument
from ._results import Record, Report, StrPath, dataframe, parse

if TYPE_CHECKING:
    import pandas


class Inspector(Report):
    """Reads a dump of pellucid's or of ExecuTorch's, with no model at hand."""

    def __init__(
        self,
        etdump_path: StrPath | _native.Inspector,
        debug_buffer_path: StrPath | None = None,
        *,
        etrecord: StrPath | None = None,
    ) -> None:
        """The tensors' bytes are looked for beside the dump, unless their path is given.

        An `etrecord` gives a dump of ExecuTorch's the handles, names and source lines of its program.
        """
        if not isinstance(etdump_path, _native.Inspector):
            etdump_path = _native.Inspector.open(etdump_path, debug_buffer_path, etrecord)
        self._dump = etdump_path
        self._text = self._dump.text()
        self.blocks: list[Record] = parse(self._dump.json()).blocks
        """The runs that are alike, as in `pellucid inspect --json`."""

    def tensors(self) -> dict[str, Array]:
        """The values of the last run that has any, by name."""
        return dict(self._dump.tensors())

    def inputs(self, run: int = 0) -> dict[str, Array]:
        """The feed of one of the runs that `PELLUCID_DUMP` recorded."""
        if run < 0:
            raise InvalidArgument(f"run: expected 0 or more, found {run}")
        return dict(self._dump.inputs(run))

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row for each event, with its `block`, `name`, `ops`, `p50_ms` and `tensors`."""
        blocks = enumerate(self.blocks)
        return dataframe({"block": n, **event} for n, block in blocks for event in block.events)

    def save_html(self, path: StrPath) -> None:
        """Writes one self-contained page that shows the graph, times and tensors."""
        self._dump.save_html(path)

    def save_trace(self, path: StrPath) -> None:
        """Writes the times in the Trace Event format, which Perfetto opens."""
        self._dump.save_trace(path)
