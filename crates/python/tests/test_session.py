import multiprocessing
import pickle
import resource
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pellucid


def typical_script(ort, path, image):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    options.inter_op_num_threads = 1
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(path, sess_options=options, providers=["CPUExecutionProvider"])
    (source,), (result,) = session.get_inputs(), session.get_outputs()
    binding = session.io_binding()
    binding.bind_cpu_input(source.name, image)
    binding.bind_output(result.name)
    session.run_with_iobinding(binding)
    meta = session.get_modelmeta()
    facts = [(port.name, port.type, port.shape) for port in (source, result)]
    facts += [session.get_providers(), ort.get_device()]
    facts += [meta.producer_name, meta.graph_name, meta.custom_metadata_map]
    outputs = session.run([result.name], {source.name: image}) + session.run([], {"image": image})
    return facts, outputs + binding.copy_outputs_to_cpu()


def test_a_script_for_onnx_runtime_gives_the_same(digits, feed):
    expected = typical_script(onnxruntime, str(digits), feed["image"])
    found = typical_script(pellucid, str(digits), feed["image"])
    assert found[0] == expected[0]
    assert_allclose(found[1], expected[1], rtol=1e-4, atol=1e-7)


def test_other_providers_warn_and_the_cpu_runs(digits):
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = pellucid.InferenceSession(digits.read_bytes(), providers=providers)
    assert session.get_providers() == pellucid.get_available_providers()


def test_outputs_come_in_the_order_asked_for_and_are_the_callers(compile_text):
    session = compile_text("g (float[2] x) => (float[2] a, float[2] b) { a=Neg(x) b=Identity(x) }")
    x = np.float32([1, 2])
    b, a, again = session.run(["b", "a", "b"], {"x": x})
    b += 10
    assert_array_equal([a, again, x], [[-1, -2], [1, 2], [1, 2]])


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_every_dtype_and_shape_crosses(compile_text, dtype, shape):
    name = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    port = name.lower() + (str(list(shape)) if shape else "")
    session = compile_text(f"g ({port} x) => ({port} y) {{ y = Identity(x) }}")
    x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    assert session.get_inputs()[0].type == f"tensor({name.lower()})"
    assert_array_equal(session.run(None, {"x": x})[0], x, strict=True)


def test_bfloat16_is_held_in_float32(compile_text):
    session = compile_text("g (bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }")
    for dtype in (np.float32, ml_dtypes.bfloat16):
        (y,) = session.run(None, {"x": np.array([1.5, -3], dtype)})
        assert_array_equal(y, np.float32([-1.5, 3]), strict=True)


def test_any_layout_gives_the_same_bits(session, feed):
    image = feed["image"]
    unaligned = np.frombuffer(b"\0" + image.tobytes(), np.float32, offset=1).reshape(image.shape)
    strided = image.repeat(2, 3)[..., ::2]
    (expected,) = session.run(None, feed)
    for same in (np.asfortranarray(image), strided, image.astype(">f4"), unaligned, image.tolist()):
        assert_array_equal(session.run(None, {"image": same})[0], expected)


def test_lists_must_fit_the_dtype(compile_text):
    session = compile_text("g (uint8[n] x) => (uint8[n] y) { y = Identity(x) }")
    assert session.run(None, {"x": [1, 255]})[0].tolist() == [1, 255]
    for wrong in ([1.5], [256], [-1], [[1], [1, 2]], ["a"], None):
        with pytest.raises(pellucid.InvalidArgument, match='"x"'):
            session.run(None, {"x": wrong})


def test_inputs_are_not_copied(compile_text):
    session = compile_text("g (float[n] x, int64 i) => (float y) { y = Gather(x, i) }")
    untouched = np.zeros(1 << 28, np.float32)
    peak_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert session.run(None, {"x": untouched, "i": 5}) == [0]
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < peak_kb + (100 << 10)


def test_python_goes_on_during_a_run_and_can_end_it(compile_text):
    session = compile_text("""g (float x, bool go) => (float y) {
        y = Loop<body = b (int64 i, bool c, float s) => (bool d, float t) {
            d = Identity(c) t = Neg(s)
        }>("", go, x)
    }""")
    options = pellucid.RunOptions()
    threading.Timer(0.2, setattr, [options, "terminate", True]).start()
    with pytest.raises(pellucid.Cancelled):
        session.run(None, {"x": 1.0, "go": True}, options)


def test_threads_share_a_session(session, feed):
    feeds = [{"image": feed["image"][: 1 + n % 3] * n} for n in range(24)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda one: session.run(None, one)[0], feeds))
    for one, output in zip(feeds, found, strict=True):
        assert_array_equal(output, session.run(None, one)[0])


def test_a_forked_child_can_run(digits, feed):
    session = pellucid.InferenceSession(digits, pellucid.SessionOptions(intra_op_num_threads=2))
    large = {"image": feed["image"].repeat(100, 0)}
    expected = session.run(None, large)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(session.run(None, large), expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_an_initializer_may_be_overridden(compile_text):
    session = compile_text("g (float x, float k) => (float y) <float k = {2}> { y = Mul(x, k) }")
    assert [port.name for port in session.get_inputs()] == ["x"]
    assert [port.name for port in session.get_overridable_initializers()] == ["k"]
    assert session.run(None, {"x": 3}) + session.run(None, {"x": 3, "k": 5}) == [6, 15]


@pytest.mark.parametrize(
    ("names", "change", "words"),
    [
        (None, lambda x: {}, "image"),
        (None, lambda x: {"picture": x}, "picture"),
        (None, lambda x: {"image": x.astype(np.float64)}, "f64"),
        (None, lambda x: {"image": x.astype(np.complex64)}, "complex64"),
        (None, lambda x: {"image": x[..., 1:]}, "7"),
        (["logit"], lambda x: {"image": x}, "probabilities.*logit"),
    ],
)
def test_wrong_arguments_are_named(session, feed, names, change, words):
    with pytest.raises(pellucid.InvalidArgument, match=words):
        session.run(names, change(feed["image"]))


def test_each_kind_of_fault_has_its_exception(compile_text, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.onnx"):
        pellucid.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(pellucid.InvalidModel, match="text"):
        pellucid.InferenceSession(b"no model")
    with pytest.raises(pellucid.Unsupported, match="Novel"):
        compile_text("g (float x) => (float y) { y = Novel(x) }")
    session = compile_text("g (float[2] x, int64 i) => (float y) { y = Gather(x, i) }")
    with pytest.raises(pellucid.Fail, match="Gather"):
        session.run(None, {"x": [1, 2], "i": 2})


def test_a_pt2_program_runs_at_any_length(program):
    session = pellucid.InferenceSession(program)
    for length in (2, 7):
        assert session.run(None, {"ids": np.ones((3, length), np.int64)})[0].shape == (3, length, 9)


def test_a_pickle_needs_no_file(digits, feed, tmp_path):
    (folder := tmp_path / "model").mkdir()
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(onnx.load(digits), folder / "split.onnx", **external)
    shutil.copy(digits, folder / "whole.onnx")
    options = pellucid.SessionOptions(optimize=False, dims={"batch": 3})
    sources = [folder / "split.onnx", folder / "whole.onnx", digits.read_bytes()]
    sessions = [pellucid.InferenceSession(source, options) for source in sources]
    shutil.rmtree(folder)
    for session in sessions:
        twice = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(session))))
        assert twice.get_session_options() == options
        assert twice.get_inputs()[0].shape == [3, 1, 8, 8]
        assert not twice.tap(feed).recomputed
        assert_array_equal(twice.run(None, feed), session.run(None, feed))


def test_another_process_unpickles_without_torch_or_pandas(program):
    script = """
import pickle, sys
print(pickle.load(sys.stdin.buffer).run(None, {"ids": [[1, 2]]})[0].shape)
assert not {"torch", "pandas"} & sys.modules.keys()
"""
    pickled = pickle.dumps(pellucid.InferenceSession(program))
    assert subprocess.check_output([sys.executable, "-c", script], input=pickled) == b"(1, 2, 9)\n"
