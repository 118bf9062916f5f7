"""A loaded model, with ONNX Runtime's interface."""

import copy
import json
import os
import tempfile
import warnings
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _background, _native, _ports
from ._arrays import Array
from ._binding import IOBinding
from ._decoder import Decoder
from ._errors import InvalidArgument, Unsupported
from ._inspector import Inspector
from ._options import (
    PROVIDER,
    Provider,
    RunOptions,
    SessionOptions,
    check_providers,
    overrides,
    settings,
)
from ._ports import NodeArg
from ._profile import Profile
from ._results import NanOrigin, StrPath
from ._value import OrtValue

Feed = Mapping[str, Any]
Source = StrPath | bytes | bytearray | memoryview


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


class InferenceSession:
    """An `.onnx` or `.pt2` model, compiled. Threads may share it, and it can be pickled."""

    _model_path: str | None
    _profile: Profile | None = None

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        enable_fallback: bool = True,
        disabled_optimizers: Iterable[str] | None = None,
        read_config_from_model: bool = False,
    ) -> None:
        """`disabled_optimizers` switches off those of `passes()` that it names."""
        check_providers(providers)
        if read_config_from_model:
            raise Unsupported("read_config_from_model: expected options in `SessionOptions`")
        if not isinstance(sess_options, SessionOptions | None):
            raise InvalidArgument(f"expected pellucid's SessionOptions, found {type(sess_options)}")
        self._options = options = copy.deepcopy(sess_options) or SessionOptions()
        options.disabled_optimizers.extend(disabled_optimizers or [])
        # Libraries find a model's other files by `_model_path`.
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._model, self._model_path = _load(bytes(path_or_bytes), options), None
        else:
            self._model_path = os.fspath(path_or_bytes)
            self._model = _load(self._model_path, options)
        self._about = json.loads(self._model.describe())
        outputs = self.get_outputs()
        self._types = {port.name: port.type for port in outputs}
        self._positions = {port.name: position for position, port in enumerate(outputs)}
        self._all = list(range(len(outputs)))
        if options.optimized_model_filepath:
            self._save(Path(options.optimized_model_filepath))
        if options.enable_profiling:
            self._profile = Profile(options.profile_file_prefix)
            self._end_profile = weakref.finalize(self, self._profile.end)

    def _save(self, path: Path) -> None:
        # Writing over the model's own file would take away weights that are yet to be read.
        if self._model_path and path.exists() and path.samefile(self._model_path):
            return
        contents, external = self._model.files()
        if external or self._options.initializers:
            warnings.warn(f"{path} is not written: the model's file lacks weights", stacklevel=3)
        else:
            path.write_bytes(contents)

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
        recording = self._profile.recording if self._profile else None
        return self._model.run(wanted, dict(input_feed), cancellation, recording)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        names = output_names or list(self._types)
        feed = {
            name: value._contents() if isinstance(value, OrtValue) else value
            for name, value in input_dict_ort_values.items()
        }
        outputs = zip(names, self.run(names, feed, run_options), strict=True)
        return [OrtValue._from_output(output, self._types[name]) for name, output in outputs]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        callback: _background.Callback,
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once. Another thread calls `callback(outputs, user_data, error_or_empty)`."""
        names, feed = list(output_names or []), dict(input_feed)
        _background.start(lambda: self.run(names, feed, run_options), callback, user_data)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._run(self, run_options)

    def end_profiling(self) -> str:
        """Writes the times of the runs so far, and gives the file's name: empty without a profile."""
        return (self._end_profile() or "") if self._profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_ns if self._profile else 0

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
        return _ports.inputs(self._about, optional=False)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return _ports.inputs(self._about, optional=True)

    def get_outputs(self) -> list[NodeArg]:
        return _ports.outputs(self._about)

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

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model's files and the options; the code is compiled again."""
        local = ("_model", "_profile", "_end_profile")
        state = {key: value for key, value in vars(self).items() if key not in local}
        return _restore, (type(self), *self._model.files(), self._options), state

    def __repr__(self) -> str:
        def ports(args: list[NodeArg]) -> str:
            return ", ".join(f"{arg.name!r}: {arg.type}{arg.shape}" for arg in args)

        return f"<InferenceSession ({ports(self.get_inputs())}) -> ({ports(self.get_outputs())})>"


def _load(source: StrPath | bytes, options: SessionOptions) -> _native.Model:
    if isinstance(source, bytes):
        return _native.Model.from_bytes(source, settings(options), overrides(options))
    return _native.Model.load(source, settings(options), overrides(options))


def _restore(
    kind: type[InferenceSession],
    contents: bytes,
    external: list[tuple[str, bytes]],
    options: SessionOptions,
) -> InferenceSession:
    session = kind.__new__(kind)
    if not external:
        session._model = _load(contents, options)
        return session
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # The model takes the folder's own random name, which none of its files has.
        model = Path(folder, Path(folder).name)
        for path, data in [(model, contents), *((Path(folder, p), data) for p, data in external)]:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        session._model = _load(model, options)
    return session
