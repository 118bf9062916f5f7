"""Puts pellucid in the place of ONNX Runtime.

The stand-in is two folders on `sys.path`, which `multiprocessing` hands on to its workers. What is
in the first hides the real package; what is in the last serves only where that is not installed.
"""

import importlib
import os
import sys
import warnings
from pathlib import Path
from types import ModuleType

_FIRST, _LAST = (str(Path(__file__).parent / "_stand_in" / end) for end in ("first", "last"))
# The modules of the real package, while it is hidden.
_hidden: dict[str, ModuleType] = {}


def replace_onnxruntime() -> None:
    """From now on, code that imports `onnxruntime` runs its models on pellucid.

    Call it before importing the libraries: a module that has the real package keeps it.
    """
    if "onnxruntime" in sys.modules and not _is_replaced():
        message = "onnxruntime was imported before this call, and the modules that have it keep it"
        warnings.warn(message, stacklevel=2)
        _hidden.update(_take_modules())
    sys.path[:] = [_FIRST, *_other_folders(), _LAST]
    importlib.import_module("onnxruntime")


def real_onnxruntime() -> ModuleType:
    """The installed package, whether or not it is replaced."""
    # The user has not imported it, and so has not agreed to its reports over the network.
    if "onnxruntime" not in _hidden and (_is_replaced() or "onnxruntime" not in sys.modules):
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    if _FIRST not in sys.path and not _is_replaced():
        return importlib.import_module("onnxruntime")
    if "onnxruntime" not in _hidden:
        stand_in, path = _take_modules(), sys.path.copy()
        sys.path[:] = _other_folders()
        try:
            importlib.import_module("onnxruntime")
        finally:
            _hidden.update(_take_modules())
            sys.modules.update(stand_in)
            sys.path[:] = path
    return _hidden["onnxruntime"]


def _is_replaced() -> bool:
    return str(getattr(sys.modules.get("onnxruntime"), "__file__", "")).startswith(_FIRST)


def _other_folders() -> list[str]:
    return [folder for folder in sys.path if folder not in (_FIRST, _LAST)]


def _take_modules() -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] == "onnxruntime"]
    return {name: sys.modules.pop(name) for name in names}
