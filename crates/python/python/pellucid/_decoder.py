"""Runs whose outputs feed the next run."""

from collections.abc import Mapping
from typing import Any

from . import _native
from ._arrays import Array


class Decoder:
    """A sequence of runs that carries a key-value cache or a recurrent state.

    `InferenceSession.decoder` makes one. A cache grows where it lies, so a step does not copy it.
    """

    def __init__(self, decoder: _native.Decoder) -> None:
        self._decoder = decoder

    def step(self, feed: Mapping[str, Any]) -> dict[str, Array]:
        """Runs the model, and gives the outputs that are not carried.

        Carried inputs are fed on the first step, and afterwards only to replace what is carried.
        """
        return dict(self._decoder.step(dict(feed)))

    def state(self) -> dict[str, Array]:
        """A copy of what is carried, by the inputs' names. It is empty before the first step."""
        return dict(self._decoder.state())

    def reset(self) -> None:
        """Forgets the state, for a new sequence."""
        self._decoder.reset()
