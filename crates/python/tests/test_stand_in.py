import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pellucid


@pytest.fixture
def python(tmp_path, digits):
    """Runs a script with the digits model as its argument, and gives how it ended."""

    def run(script, flags=("-m", "pellucid"), status=0, **options):
        (path := tmp_path / "script.py").write_text(script)
        command = [sys.executable, *flags, path, digits]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        assert ended.returncode == status, ended.stderr
        return ended

    return run


def test_a_script_and_its_workers_run_on_pellucid(python, tmp_path):
    (tmp_path / "neighbour.py").write_text("STATUS = 3")
    script = """
import multiprocessing, sys, neighbour, onnxruntime

def engine(path):
    return type(onnxruntime.InferenceSession(path)).__module__

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(engine(sys.argv[1]), pool.apply(engine, sys.argv[1:]))
    sys.exit(neighbour.STATUS)
"""
    assert python(script, status=3).stdout.split() == ["pellucid._session"] * 2


def test_it_needs_no_onnx_runtime(python, tmp_path):
    (packages := tmp_path / "packages").mkdir()
    for package in (Path(np.__file__).parent, Path(pellucid.__file__).parent):
        (packages / package.name).symlink_to(package)
    script = """
import importlib.metadata, importlib.util, numpy, pellucid
assert not importlib.util.find_spec("onnxruntime")
pellucid.replace_onnxruntime()
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidProtobuf
from onnxruntime.transformers.io_binding_helper import TypeHelper
assert TypeHelper.ort_type_to_numpy_type("tensor(float)") is numpy.float32
try:
    onnxruntime.InferenceSession(b"no model")
except InvalidProtobuf:
    print(onnxruntime.__version__, importlib.metadata.version("onnxruntime"))
"""
    ended = python(script, ["-S"], env=os.environ | {"PYTHONPATH": str(packages)})
    assert ended.stdout.split() == ["1.32.0"] * 2


def test_the_real_quantizers_and_diff_still_work(python, tmp_path):
    script = """
import sys, numpy, onnxruntime, pellucid
from onnxruntime.capi._pybind_state import quantize_matmul_4bits
from onnxruntime.quantization import CalibrationDataReader, quantize_static

feed = {"image": numpy.random.default_rng(0).random((3, 1, 8, 8), numpy.float32)}

class Reader(CalibrationDataReader):
    feeds = [None, feed]
    def get_next(self):
        return self.feeds.pop()

quantize_static(sys.argv[1], "quantized.onnx", Reader())
exact, quantized = map(onnxruntime.InferenceSession, [sys.argv[1], "quantized.onnx"])
assert 0 < abs(exact.run(None, feed)[0] - quantized.run(None, feed)[0]).max() < 0.2
assert not pellucid.diff(exact, feed, against="onnxruntime").diverges
assert sys.modules["onnxruntime"].InferenceSession is pellucid.InferenceSession
"""
    python(script, cwd=tmp_path)


def test_a_late_call_warns_and_a_second_one_does_not(python):
    script = """
import onnxruntime as real, pellucid
pellucid.replace_onnxruntime()
pellucid.replace_onnxruntime()
import onnxruntime
assert real.InferenceSession is not onnxruntime.InferenceSession is pellucid.InferenceSession
"""
    assert python(script, []).stderr.count("imported before") == 1
