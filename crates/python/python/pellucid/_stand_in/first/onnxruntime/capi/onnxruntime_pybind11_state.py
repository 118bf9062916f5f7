from typing import Any

from pellucid import *  # noqa: F403
from pellucid._replace import real_onnxruntime
from pellucid.capi.onnxruntime_pybind11_state import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """The native routines of the real package's quantizers, which run no model."""
    if name.startswith(("quantize_", "pack_")):
        return getattr(real_onnxruntime().capi._pybind_state, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
