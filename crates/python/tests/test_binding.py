import queue

import numpy as np
import pytest
from conftest import serialized
from numpy.testing import assert_array_equal

import pellucid

STEP = serialized("g (float[n] x) => (float[n] y, int64[1] size) { y = Neg(x) size = Shape(x) }")
HALVE = serialized("""g (bfloat16[2] x) => (bfloat16[2] y) <float two = {2}> {
    wide = Cast<to = 1>(x) half = Div(wide, two) y = Cast<to = 16>(half)
}""")


def test_a_value_shares_its_array(ort):
    array = np.arange(6, dtype=np.int32).reshape(2, 3)
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(int32)", 6)
    assert (value.data_ptr(), value.tensor_size_in_bytes()) == (array.ctypes.data, 24)
    assert value.is_tensor() and value.has_value() and value.device_name() == "cpu"
    value.update_inplace(array * 2)
    assert array[1, 2] == value.numpy()[1, 2] == np.from_dlpack(value)[1, 2] == 10
    made = ort.OrtValue.ortvalue_from_shape_and_type([0, 2], np.float16)
    assert (made.numpy().shape, made.numpy().dtype) == ((0, 2), np.float16)


def test_values_go_in_and_come_out(ort):
    session = ort.InferenceSession(STEP)
    x = ort.OrtValue.ortvalue_from_numpy(np.float32([1, 2]))
    size, y = session.run_with_ort_values(["size", "y"], {"x": x})
    assert (size.numpy().tolist(), y.numpy().tolist()) == ([2], [-1, -2])
    assert session.run(["y"], {"x": y})[0].tolist() == [1, 2]
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.InvalidArgument):
        session.run(None, {"x": ort.OrtValue.ortvalue_from_numpy(np.float64([1]))})


def test_each_run_reads_and_writes_the_callers_memory(ort):
    session = ort.InferenceSession(STEP)
    x, y, size = np.float32([1, 2]), np.zeros(2, np.float32), np.zeros(1, np.int64)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_output("size", ort.OrtValue.ortvalue_from_numpy(size))
    binding.bind_output("y", "cpu", 0, 1, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        assert_array_equal(y, -x)
    assert [value.data_ptr() for value in binding.get_outputs()] == [
        size.ctypes.data,
        y.ctypes.data,
    ]
    copies = binding.copy_outputs_to_cpu()
    y[:] = 0
    assert [copy.tolist() for copy in copies] == [[2], [-3, -4]]


def test_an_output_may_lie_on_its_input_or_become_the_next(ort):
    session = ort.InferenceSession(STEP)
    binding, x = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(np.float32([1, 2]))
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", x)
    session.run_with_iobinding(binding)
    assert x.numpy().tolist() == [-1, -2]
    binding.clear_binding_outputs()
    for expected in ([1, 2], [-1, -2]):
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        (y,) = binding.get_outputs()
        assert y.numpy().tolist() == expected
        binding.bind_ortvalue_input("x", y)


def test_bfloat16_is_bound_as_its_bits(ort):
    session = ort.InferenceSession(HALVE)
    x, y = np.uint16([0x4040, 0xC000]), np.zeros(2, np.uint16)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, 16, [2], x.ctypes.data)
    binding.bind_output("y", "cpu", 0, 16, [2], y.ctypes.data)
    session.run_with_iobinding(binding)
    assert y.tolist() == [0x3FC0, 0xBF80]


@pytest.mark.parametrize("size", [np.full(2, 7), np.full((1, 1), 7), np.full(1, 7.0)])
def test_memory_that_does_not_fit_is_left_alone(size):
    session, y = pellucid.InferenceSession(STEP), np.full(1, 7, np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", np.float32([1]))
    binding.bind_ortvalue_output("y", pellucid.OrtValue.ortvalue_from_numpy(y))
    binding.bind_output("size", "cpu", 0, size.dtype, size.shape, size.ctypes.data)
    with pytest.raises(pellucid.InvalidArgument, match=r"'size'.*int64\)\[1\]"):
        session.run_with_iobinding(binding)
    assert (y == 7).all() and (size == 7).all()


def test_wrong_bindings_are_refused():
    binding = pellucid.InferenceSession(STEP).io_binding()
    frozen = pellucid.OrtValue.ortvalue_from_numpy(np.frombuffer(bytes(4), np.float32))
    for words, bind in {
        "cuda": lambda: binding.bind_output("y", "cuda"),
        "'z'": lambda: binding.bind_output("z"),
        "address of 8 bytes": lambda: binding.bind_input("x", "cpu", 0, np.float32, [2], 0),
        "sizes": lambda: binding.bind_input("x", "cpu", 0, np.float32, [-1], 0),
        "complex": lambda: binding.bind_input("x", "cpu", 0, np.complex64, [0], 0),
        "read-only": lambda: binding.bind_ortvalue_output("y", frozen),
    }.items():
        with pytest.raises(pellucid.Error, match=words):
            bind()


def test_run_async_calls_back_with_outputs_or_an_error(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    session, calls = ort.InferenceSession(STEP, options), queue.Queue()
    for x in (np.float32([3]), np.float32([[3]])):
        session.run_async(["y"], {"x": x}, lambda *call: calls.put(call), "mine")
        outputs, data, error = calls.get(timeout=60)
        expected = ([[-3]], "mine", False) if x.ndim == 1 else ([], "mine", True)
        assert ([y.tolist() for y in outputs], data, bool(error)) == expected
