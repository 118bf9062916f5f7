"""From "the numbers are wrong" to the node and the rewrite at fault."""

import os
from collections.abc import Mapping

from . import _native
from ._errors import InvalidArgument
from ._inspector import Inspector
from ._results import Bisection, Comparison, StrPath
from ._session import Feed, InferenceSession, Source


def diff(
    model: InferenceSession | Source | Inspector,
    feed: Feed | Inspector | StrPath,
    *,
    against: Feed | StrPath | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Comparison:
    """Compares each value of a run with the reference interpreter's, or with those of `against`.

    `against` holds values by name: a mapping, an `.npz` or `.safetensors` file, or a dump.
    `diff(a, b)` compares two dumps instead, given as paths or inspectors.
    """
    bounds = _bounds(rtol, atol)
    if isinstance(feed, Mapping) and not isinstance(model, Inspector):
        values = dict(against) if isinstance(against, Mapping) else against
        return Comparison(_native.diff(_compiled(model), dict(feed), values, bounds))
    if against is not None:
        raise InvalidArgument("expected a model and its inputs with `against`, found dumps")
    return Comparison(_dump(model).diff(_dump(feed), bounds))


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


def _compiled(model: InferenceSession | Source) -> _native.Model:
    return (model if isinstance(model, InferenceSession) else InferenceSession(model))._model


def _dump(dump: object) -> _native.Inspector:
    if isinstance(dump, str | os.PathLike):
        dump = Inspector(dump)
    if not isinstance(dump, Inspector):
        raise InvalidArgument("expected a model and its inputs by name, or two dumps")
    return dump._dump
