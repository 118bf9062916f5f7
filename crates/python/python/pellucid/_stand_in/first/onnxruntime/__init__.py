"""pellucid, under ONNX Runtime's name."""

import importlib.metadata
import pkgutil

from pellucid import *  # noqa: F403

# The real package's tools are found in its own folder, and then run their models here.
__path__ = pkgutil.extend_path(__path__, __name__)  # noqa: F405
__version__ = importlib.metadata.version("onnxruntime")

from . import capi as capi


def get_version_string() -> str:
    return __version__
