"""From "the numbers are wrong" to the node and the rewrite at fault."""

import os
from collections.abc import Callable, Mapping, Sequence

from . import _native
from ._arrays import Array
from ._errors import InvalidArgument
from ._inspector import Inspector
from ._replace import real_onnxruntime
from ._results import Bisection, Comparison, StrPath
from ._session import Feed, InferenceSession, Source


def diff(
    model: InferenceSession | Source | Inspector,
    feed: Feed | Sequence[Feed] | Inspector | StrPath,
    *,
    against: Feed | InferenceSession | Inspector | StrPath | None = None,
    etrecord: StrPath | None = None,
    rank: bool = False,
    taps: str | Sequence[str] = (),
    rtol: float | None = None,
    atol: float | None = None,
) -> Comparison:
    """Compares each value of a run with the reference interpreter's, or with those of `against`.

    `against` may be:

    - a trusted model, as a session or a path. Then `rank=True` ranks the layers by their effect on
      the outputs, over `feed` or a list of feeds;
    - `"onnxruntime"`, whose values are then captured;
    - values by name: a mapping, an `.npz` or `.safetensors` file, or a dump.

    `taps` are selectors such as `"op:Softmax"`, for the values that get a row.
    `diff(a, b)` compares two dumps instead, given as paths or inspectors.
    `etrecord` belongs to each dump of ExecuTorch's that is given as a path.
    """
    bounds = _bounds(rtol, atol)
    if isinstance(model, Inspector) or isinstance(feed, Inspector | str | os.PathLike):
        if against is not None or rank or taps:
            raise InvalidArgument("expected a model and its inputs with `against`, found dumps")
        first, second = _dumps([model, feed], etrecord)
        return Comparison(first.diff(second, bounds))
    feeds = [dict(each) for each in ([feed] if isinstance(feed, Mapping) else feed)]
    selectors = [taps] if isinstance(taps, str) else list(taps)
    other = _other(against) if etrecord is None else _dumps([against], etrecord)[0]
    return Comparison(_native.diff(_compiled(model), feeds, other, bounds, selectors, rank))


def bisect(
    model: InferenceSession | Source,
    feed: Feed,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    command: str | None = None,
) -> Bisection:
    """Finds the first rewrite after which the outputs differ from the unoptimized run's.

    With a shell `command`, finds the first after which that fails.
    """
    return Bisection(*_native.bisect(_compiled(model), dict(feed), command, _bounds(rtol, atol)))


def _bounds(rtol: float | None, atol: float | None) -> tuple[float | None, float | None]:
    if not all(bound is None or bound >= 0 for bound in (rtol, atol)):
        raise InvalidArgument(f"expected tolerances of 0 or more, found {rtol=} and {atol=}")
    return rtol, atol


def _other(against: Feed | InferenceSession | Inspector | StrPath | None) -> object:
    if isinstance(against, InferenceSession):
        return against._model
    if isinstance(against, Inspector):
        return against._dump
    if isinstance(against, Mapping):
        return dict(against)
    if against is not None and not isinstance(against, str | os.PathLike):
        kinds = 'a pellucid session, "onnxruntime", a mapping, an inspector or a path'
        raise InvalidArgument(f"against: expected {kinds}, found {type(against).__name__}")
    return _onnxruntime() if against == "onnxruntime" else against


def _onnxruntime() -> Callable[[bytes, dict[str, Array]], dict[str, Array]]:
    """Runs a piece of a model on ONNX Runtime, each node by its own kernel."""
    onnxruntime = real_onnxruntime()
    if issubclass(onnxruntime.InferenceSession, InferenceSession):
        raise InvalidArgument("against: expected the real onnxruntime, found pellucid in its place")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 3

    def run(model: bytes, feed: dict[str, Array]) -> dict[str, Array]:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, feed), strict=True))

    return run


def _compiled(model: InferenceSession | Source) -> _native.Model:
    return (model if isinstance(model, InferenceSession) else InferenceSession(model))._model


def _dumps(given: list[object], etrecord: StrPath | None) -> list[_native.Inspector]:
    def read(dump: object) -> _native.Inspector:
        if etrecord and isinstance(dump, str | os.PathLike) and _dump(dump).is_of_executorch():
            recorded.append(dump)
            return Inspector(dump, etrecord=etrecord)._dump
        return _dump(dump)

    recorded: list[object] = []
    dumps = [read(dump) for dump in given if dump is not None]
    if etrecord and not recorded:
        raise InvalidArgument("etrecord: expected the path of a dump of ExecuTorch's, found none")
    return dumps


def _dump(dump: object) -> _native.Inspector:
    if isinstance(dump, str | os.PathLike):
        dump = Inspector(dump)
    if not isinstance(dump, Inspector):
        raise InvalidArgument("expected a model and its inputs by name, or two dumps")
    return dump._dump
