import sys

from . import onnxruntime_pybind11_state

sys.modules[__name__] = onnxruntime_pybind11_state
