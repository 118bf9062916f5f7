"""A CPU inference engine that you can see through.

>>> session = pellucid.InferenceSession("model.onnx")
>>> outputs = session.run(None, {"image": image})
"""

import importlib
from types import ModuleType

from ._debug import bisect, diff
from ._decoder import Decoder
from ._errors import Cancelled, Error, Fail, InvalidArgument, InvalidModel, NoSuchFile, Unsupported
from ._inspector import Inspector
from ._native import __version__, optimize, set_optimize, set_seed
from ._options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    get_available_providers,
    get_device,
    optimizing,
    passes,
    set_default_logger_severity,
)
from ._results import Bisection, Comparison, Culprit, Gap, NanOrigin, Record, Row
from ._session import InferenceSession, IOBinding, ModelMetadata, NodeArg, Tapped

__all__ = [
    "Bisection",
    "Cancelled",
    "Comparison",
    "Culprit",
    "Decoder",
    "Error",
    "ExecutionMode",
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
    "get_available_providers",
    "get_device",
    "optimize",
    "optimizing",
    "passes",
    "set_default_logger_severity",
    "set_optimize",
    "set_seed",
]


def __getattr__(name: str) -> ModuleType:
    """Imports `pellucid.torch`, and with it PyTorch, when it is first used."""
    if name == "torch":
        return importlib.import_module(".torch", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
