import importlib
import os
from pathlib import Path

# ONNX Runtime reports usage to its maker unless told not to, before it is imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1")

import numpy as np
import pytest

import pellucid

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="session")
def digits():
    return ROOT / "examples/digits/model.onnx"


@pytest.fixture(scope="session")
def session(digits):
    return pellucid.InferenceSession(digits)


@pytest.fixture
def feed():
    return {"image": np.random.default_rng(0).random((3, 1, 8, 8), dtype=np.float32)}


@pytest.fixture
def program():
    return ROOT / "crates/pt2/tests/fixtures/attention.pt2"


@pytest.fixture
def compile_text():
    """Makes a session of a graph in ONNX's text form."""
    return lambda graph: pellucid.InferenceSession(serialized(graph))


@pytest.fixture(params=["onnxruntime", "pellucid"])
def ort(request):
    """Each engine, so that a test asks of pellucid only what ONNX Runtime does."""
    return importlib.import_module(request.param)


def serialized(graph):
    import onnx.parser

    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    return model.SerializeToString()
