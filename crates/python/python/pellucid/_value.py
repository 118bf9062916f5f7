"""`OrtValue`: a tensor that may lie in the caller's memory."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._arrays import Array
from ._errors import InvalidArgument, Unsupported
from ._types import BFLOAT16, ElementType
from ._types import element_type as _element_type


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise Unsupported(f"expected the device 'cpu', found {device_type!r}")


class OrtValue:
    """An input or an output. It shares its memory with the array that it was made from."""

    def __init__(self, held: Array | list[Any], type_name: str, element: ElementType) -> None:
        """Use the class methods."""
        self._held, self._type_name, self._element = held, type_name, element

    @classmethod
    def _tensor(cls, array: Array, element: ElementType) -> "OrtValue":
        return cls(array, f"tensor({element.name})", element)

    @classmethod
    def _from_output(cls, output: Array | list[Any], type_name: str) -> "OrtValue":
        if isinstance(output, list):
            return cls(output, type_name, _element_type(object))
        if type_name == "tensor(bfloat16)":
            return cls._tensor(np.asarray(output.view(np.uint32) >> 16, np.uint16), BFLOAT16)
        return cls.ortvalue_from_numpy(output)

    @classmethod
    def _from_address(cls, address: int, element_type: Any, shape: Sequence[int]) -> "OrtValue":
        """The caller vouches for the memory, for as long as the value is in use."""
        element, shape = _plain(element_type), _sizes(shape)
        size = math.prod(shape) * np.dtype(element.storage).itemsize
        if size == 0:
            return cls.ortvalue_from_shape_and_type(shape, element_type)
        if not address or address < 0:
            raise InvalidArgument(f"expected the address of {size} bytes, found {address}")
        memory = memoryview((ctypes.c_char * size).from_address(address))
        return cls._tensor(np.ndarray(shape, element.storage, memory), element)

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """An array that is not row-major is copied."""
        check_device(device_type)
        array = np.asarray(numpy_obj)
        return cls.ortvalue_from_numpy_with_onnx_type(
            np.asarray(array, array.dtype.newbyteorder("=")), _element_type(array.dtype).code
        )

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: Array, /, onnx_element_type: int
    ) -> "OrtValue":
        """Takes the bits of `data` for elements of another type of the same size."""
        element = _element_type(onnx_element_type)
        if data.itemsize != np.dtype(element.storage).itemsize:
            raise InvalidArgument(
                f"expected elements as large as {element.name}, found {data.dtype}"
            )
        return cls._tensor(np.asarray(data, order="C").view(element.storage), element)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        check_device(device_type)
        element = _plain(element_type)
        return cls._tensor(np.zeros(_sizes(shape), element.storage), element)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    @property
    def _array(self) -> Array:
        if isinstance(self._held, list):
            raise InvalidArgument(f"expected a tensor, found {self._type_name}")
        return self._held

    def _contents(self) -> Array | list[Any]:
        """What `InferenceSession.run` takes and gives for it."""
        return self._held if isinstance(self._held, list) else self.numpy()

    def numpy(self) -> Array:
        """An array over the same memory; for bfloat16, a copy in float32."""
        if self._element == BFLOAT16:
            return np.asarray(self._array.astype(np.uint32) << 16, np.uint32).view(np.float32)
        return self._array.view()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        """Copies in a tensor of the same type and size."""
        other = data if isinstance(data, OrtValue) else self.ortvalue_from_numpy(data)
        if (other._element, other._array.size) != (self._element, self._array.size):
            raise InvalidArgument(f"expected {self._describe()}, found {other._describe()}")
        self._array[...] = other._array.reshape(self._array.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of `numpy()`."""
        return np.dtype(np.float32 if self._element == BFLOAT16 else self._element.storage)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return self._type_name

    def element_type(self) -> int:
        return self._element.code

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return not isinstance(self._held, list)

    def is_tensor_sequence(self) -> bool:
        return self._type_name.startswith("seq(tensor")

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def _describe(self) -> str:
        return self._type_name + (str(self.shape()) if self.is_tensor() else "")

    def __repr__(self) -> str:
        return f"<OrtValue {self._describe()}>"


def _plain(element_type: Any) -> ElementType:
    element = _element_type(element_type)
    if element.name == "string":
        raise Unsupported("expected a type of numbers, found strings")
    return element


def _sizes(shape: Sequence[int]) -> tuple[int, ...]:
    if any(size < 0 for size in shape):
        raise InvalidArgument(f"expected sizes of 0 or more, found {list(shape)}")
    return tuple(map(int, shape))
