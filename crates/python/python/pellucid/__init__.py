"""A CPU inference engine that you can see through.

>>> session = pellucid.InferenceSession("model.onnx")
>>> outputs = session.run(None, {"image": image})
"""

import importlib
from types import ModuleType

from . import capi as capi
from ._binding import IOBinding
from ._config import passes
from ._debug import bisect, diff
from ._decoder import Decoder
from ._errors import Cancelled, Error, Fail, InvalidArgument, InvalidModel, NoSuchFile, Unsupported
from ._inspector import Inspector
from ._native import __version__, optimize, set_optimize, set_seed
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    optimizing,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from ._ports import NodeArg
from ._replace import replace_onnxruntime
from ._results import Bisection, Comparison, Culprit, Gap, NanOrigin, Record, Row
from ._session import InferenceSession, ModelMetadata, Tapped
from ._value import OrtValue

__all__ = [
    "Bisection",
    "Cancelled",
    "Comparison",
    "Culprit",
    "Decoder",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "Gap",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "Inspector",
    "InvalidArgument",
    "InvalidModel",
    "ModelMetadata",
    "NanOrigin",
    "NoSuchFile",
    "NodeArg",
    "OrtValue",
    "Record",
    "Row",
    "RunOptions",
    "SessionOptions",
    "Tapped",
    "Unsupported",
    "__version__",
    "bisect",
    "diff",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "optimize",
    "optimizing",
    "passes",
    "preload_dlls",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_optimize",
    "set_seed",
]


def __getattr__(name: str) -> ModuleType:
    """Imports `pellucid.torch`, and with it PyTorch, when it is first used."""
    if name == "torch":
        return importlib.import_module(".torch", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
