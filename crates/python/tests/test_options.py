import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from conftest import serialized

import pellucid

SCALE = serialized("""g (float[n] x, float k) => (float[n] y) <float k = {1}, float w = {2}> {
    square = Mul(w, w) scaled = Mul(x, square) y = Add(scaled, k)
}""")
ONE = {"x": np.float32([1])}


def with_weights(**weights):
    options = pellucid.SessionOptions()
    for name, array in weights.items():
        options.add_initializer(name, pellucid.OrtValue.ortvalue_from_numpy(array))
    return options


def test_added_initializers_replace_weights_and_defaults(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(SCALE)
    three = np.array(3, np.float32)
    options = with_weights(w=three, k=three, of_another_model=three)
    for source in (SCALE, path):
        session = pellucid.InferenceSession(source, options)
        assert session.run(None, ONE) == pickle.loads(pickle.dumps(session)).run(None, ONE) == [12]
    with pytest.raises(pellucid.InvalidArgument, match=r'"w": expected f32\[\], found f64\[1\]'):
        pellucid.InferenceSession(SCALE, with_weights(w=np.ones(1)))


def test_sizes_are_named_as_in_the_file(ort):
    model = serialized("""g (float[?, x_dim1, n, 2] x) => (float[?, ?, ?, k] y) { y = Neg(x) }""")
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 5)
    options.add_free_dimension_override_by_name("of_another_model", 5)
    session = ort.InferenceSession(model, options)
    assert session.get_inputs()[0].shape == [None, "x_dim1", 5, 2]
    assert session.get_outputs()[0].shape == [None, "x_dim1", 5, 2]


def test_a_profile_lists_the_kernels_of_each_run(ort, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "times")
    session = ort.InferenceSession(
        serialized("g (float[n] x) => (float[n] y) { y = Exp(x) }"), options
    )
    for _ in range(3):
        session.run(None, ONE)
    path = Path(session.end_profiling())
    assert path.name.startswith("times_") and session.run(None, {"x": np.float32([0])}) == [1]
    events = [event for event in json.loads(path.read_text()) if event["cat"] == "Node"]
    assert [event["args"]["op_name"] for event in events] == ["Exp"] * 3
    assert ort.InferenceSession(SCALE).end_profiling() == ""


def test_the_saved_model_runs(ort, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    assert ort.InferenceSession(SCALE, options)._model_path is None
    session = ort.InferenceSession(tmp_path / "saved.onnx")
    assert session._model_path == options.optimized_model_filepath
    assert session.run(None, ONE) == [5]


def test_a_model_is_not_saved_without_its_added_weights(tmp_path):
    options = with_weights(w=np.array(3, np.float32))
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    with pytest.warns(UserWarning, match="saved.onnx"):
        pellucid.InferenceSession(SCALE, options)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("passes", [None, "-views", "constant-folding,views", "constant-folding"])
def test_a_disabled_pass_rewrites_nothing(caplog, passes):
    def folds(*disabled):
        caplog.clear()
        with caplog.at_level("DEBUG", "pellucid.update"):
            options = pellucid.SessionOptions(passes=passes)
            pellucid.InferenceSession(SCALE, options, disabled_optimizers=disabled)
        return "constant-folding" in caplog.text

    assert folds("GeluFusion") and not folds("GeluFusion", "constant-folding")


def test_options_that_would_change_results_are_refused():
    options = pellucid.SessionOptions()
    options.add_session_config_entry("session.set_denormal_as_zero", "0")
    for refused in (
        lambda: options.add_session_config_entry("session.set_denormal_as_zero", "1"),
        lambda: options.add_session_config_entry("optimization.enable_gelu_approximation", "1"),
        lambda: options.register_custom_ops_library("operators.so"),
        lambda: options.add_free_dimension_override_by_denotation("DATA_BATCH", 1),
        lambda: pellucid.RunOptions().add_active_adapter(object()),
        lambda: pellucid.InferenceSession(SCALE, read_config_from_model=True),
    ):
        with pytest.raises(pellucid.Unsupported):
            refused()


def test_quantized_products_stay_in_floats_on_request(caplog):
    model = serialized("""g (uint8[n, 2] x) => (float[n, 2] y)
        <float s = {0.5}, int8[2, 2] w = {1, 2, 3, 4}> {
        a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) y = MatMul(a, b)
    }""")
    for value, in_integers in (("0", True), ("1", False)):
        options = pellucid.SessionOptions()
        options.add_session_config_entry("session.disable_quant_qdq", value)
        caplog.clear()
        with caplog.at_level("DEBUG", "pellucid.update"):
            pellucid.InferenceSession(model, options)
        assert ("integer-products" in caplog.text) == in_integers


def test_without_an_arena_a_run_keeps_no_memory():
    def kept_mb(arena):
        def resident():
            return int(Path("/proc/self/statm").read_text().split()[1]) // 256

        model = serialized("""g (float[n, 1] a, float[1, n] b) => (float[n, 1] y) {
            wide = MatMul(a, b) y = MatMul(wide, a)
        }""")
        options = pellucid.SessionOptions(enable_cpu_mem_arena=arena, optimize=False)
        session, a = pellucid.InferenceSession(model, options), np.ones((5000, 1), np.float32)
        before = resident()
        session.run(None, {"a": a, "b": a.T})
        return resident() - before

    assert kept_mb(False) < 50 < kept_mb(True)
