"""A loaded model, with ONNX Runtime's interface."""

import copy
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _native
from ._arrays import Array
from ._decoder import Decoder
from ._errors import InvalidArgument
from ._inspector import Inspector
from ._options import PROVIDER, Provider, RunOptions, SessionOptions, check_providers, settings
from ._results import NanOrigin, StrPath

Feed = Mapping[str, Any]
Source = StrPath | bytes | bytearray | memoryview

_TYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float", "f64": "double", "bool": "bool"}
_TYPES |= {f"{s[0]}{bits}": f"{s}{bits}" for s in ("int", "uint") for bits in (8, 16, 32, 64)}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output."""

    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[int | str]
    """A size that may vary is its name."""


@dataclass(frozen=True)
class ModelMetadata:
    """What the file says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class Tapped(dict[str, Array]):
    """Values by name, with `@N` for their trip in each loop around them."""

    recomputed: set[str]
    """Those that a rewrite did away with. The others are the bits that the run computed."""


def _node_arg(port: dict[str, Any]) -> NodeArg:
    element = _TYPES.get(port["dtype"], "undefined")
    kind = port.get("kind", {})
    shape = list(port["shape"] or [])
    if kind == "sequence":
        return NodeArg(port["name"], f"seq(tensor({element}))", [])
    if "maps_by_name" in kind or "maps_by_number" in kind:
        key = "string" if "maps_by_name" in kind else "int64"
        return NodeArg(port["name"], f"seq(map({key},tensor(float)))", [])
    return NodeArg(port["name"], f"tensor({'string' if 'labels' in kind else element})", shape)


class InferenceSession:
    """An `.onnx` or `.pt2` model, compiled. Threads may share it, and it can be pickled."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        enable_fallback: bool = True,
    ) -> None:
        check_providers(providers)
        self._options = copy.deepcopy(sess_options) or SessionOptions()
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._model = _native.Model.from_bytes(bytes(path_or_bytes), settings(self._options))
        else:
            self._model = _native.Model.load(os.fspath(path_or_bytes), settings(self._options))
        self._about = json.loads(self._model.describe())
        outputs = self._about["outputs"]
        self._positions = {port["name"]: position for position, port in enumerate(outputs)}
        self._all = list(range(len(outputs)))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Computes the named outputs, or all of them.

        A sequence is a list of arrays, and what ZipMap gives a list of dictionaries.

        Row-major arrays are read where they lie, without the GIL: nothing may write to them
        until this returns.
        """
        try:
            wanted = [self._positions[name] for name in output_names] if output_names else self._all
        except KeyError as name:
            known = list(self._positions)
            raise InvalidArgument(f"expected outputs among {known}, found {name}") from None
        cancellation = run_options._cancellation if run_options else None
        return self._model.run(wanted, dict(input_feed), cancellation)

    def decoder(self, carried: Mapping[str, str] | None = None) -> Decoder:
        """Starts a sequence of runs, in which each of these outputs becomes its input.

        The buffers that a `.pt2` program writes are carried too, without being named.
        """
        return Decoder(_native.Decoder(self._model, list((carried or {}).items())))

    @property
    def compilations(self) -> int:
        """How many plans have been compiled."""
        return self._model.compilations()

    def tap(self, feed: Feed, *selectors: str) -> Tapped:
        """Runs the model, and gives the values that any selector picks, or else all.

        Selectors are `handle:10-20`, `op:Softmax`, `name:REGEX`, `module:REGEX` and `kernels`.
        """
        values = self._model.tap(dict(feed), selectors or ["all"])
        tapped = Tapped((name, array) for name, _, array in values)
        tapped.recomputed = {name for name, exact, _ in values if not exact}
        return tapped

    def trace(
        self, feed: Feed, *selectors: str, runs: int = 1, path: StrPath | None = None
    ) -> Inspector:
        """Records the kernels' times, and the values that selectors such as `"all"` pick.

        With a `path`, the ETDump is written there too, and its tensors beside it.
        """
        if runs < 1:
            raise InvalidArgument(f"runs: expected 1 or more, found {runs}")
        return Inspector(_native.Inspector.record(self._model, dict(feed), selectors, runs, path))

    def check_nan(self, feed: Feed) -> NanOrigin | None:
        """The first node that makes a NaN or an infinity from finite inputs."""
        found = self._model.check_nan(dict(feed))
        return NanOrigin(*found) if found else None

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that must be fed."""
        return [_node_arg(port) for port in self._about["inputs"] if not port["optional"]]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return [_node_arg(port) for port in self._about["inputs"] if port["optional"]]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._about["outputs"]]

    def get_modelmeta(self) -> ModelMetadata:
        about = self._about["metadata"]
        return ModelMetadata(
            producer_name=about["producer"],
            graph_name=self._about["name"],
            domain=about["domain"],
            description=about["description"],
            graph_description=about["graph_description"],
            version=about["version"],
            custom_metadata_map=dict(about["properties"]),
        )

    def get_session_options(self) -> SessionOptions:
        return copy.deepcopy(self._options)

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        check_providers(providers)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    enable_fallback = disable_fallback

    def io_binding(self) -> "IOBinding":
        return IOBinding()

    def run_with_iobinding(
        self, iobinding: "IOBinding", run_options: RunOptions | None = None
    ) -> None:
        iobinding._outputs = self.run(iobinding._names, iobinding._feed, run_options)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model's files and the options; the code is compiled again."""
        state = {key: value for key, value in vars(self).items() if key != "_model"}
        return _restore, (type(self), *self._model.files(), self._options), state

    def __repr__(self) -> str:
        def ports(args: list[NodeArg]) -> str:
            return ", ".join(f"{arg.name!r}: {arg.type}{arg.shape}" for arg in args)

        return f"<InferenceSession ({ports(self.get_inputs())}) -> ({ports(self.get_outputs())})>"


class IOBinding:
    """Inputs and output names that are kept for several runs."""

    def __init__(self) -> None:
        self._feed: dict[str, Any] = {}
        self._names: list[str] = []
        self._outputs: list[Array] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._feed[name] = arr_on_cpu

    def bind_output(self, name: str, device_type: str = "cpu") -> None:
        if name not in self._names:
            self._names.append(name)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return self._outputs

    def clear_binding_inputs(self) -> None:
        self._feed.clear()

    def clear_binding_outputs(self) -> None:
        self._names.clear()


def _restore(
    kind: type[InferenceSession],
    contents: bytes,
    external: list[tuple[str, bytes]],
    options: SessionOptions,
) -> InferenceSession:
    session = kind.__new__(kind)
    if not external:
        session._model = _native.Model.from_bytes(contents, settings(options))
        return session
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # The model takes the folder's own random name, which none of its files has.
        model = Path(folder, Path(folder).name)
        for path, data in [(model, contents), *((Path(folder, p), data) for p, data in external)]:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        session._model = _native.Model.load(model, settings(options))
    return session
