"""Element types, under the names of ONNX, NumPy and the engine."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ._errors import Unsupported


@dataclass(frozen=True)
class ElementType:
    code: int
    """As in ONNX's `TensorProto.DataType`."""
    name: str
    """As in `tensor(float)`."""
    short: str
    """The engine's name."""
    storage: type[Any]

    @property
    def numpy_name(self) -> str:
        return self.name if self is BFLOAT16 else np.dtype(self.storage).name


# NumPy has no such dtype, so its bits are kept as integers.
BFLOAT16 = ElementType(16, "bfloat16", "bf16", np.uint16)
TYPES = (
    ElementType(1, "float", "f32", np.float32),
    ElementType(2, "uint8", "u8", np.uint8),
    ElementType(3, "int8", "i8", np.int8),
    ElementType(4, "uint16", "u16", np.uint16),
    ElementType(5, "int16", "i16", np.int16),
    ElementType(6, "int32", "i32", np.int32),
    ElementType(7, "int64", "i64", np.int64),
    ElementType(8, "string", "", np.object_),
    ElementType(9, "bool", "bool", np.bool_),
    ElementType(10, "float16", "f16", np.float16),
    ElementType(11, "double", "f64", np.float64),
    ElementType(12, "uint32", "u32", np.uint32),
    ElementType(13, "uint64", "u64", np.uint64),
    BFLOAT16,
)
_KNOWN: dict[int | str, ElementType] = {key: t for t in TYPES for key in (t.code, t.numpy_name)}


def element_type(given: Any) -> ElementType:
    """The type that ONNX's number or anything like a NumPy dtype stands for."""
    key = given if isinstance(given, int) else np.dtype(given).name
    if key not in _KNOWN:
        raise Unsupported(f"expected an element type among {[t.name for t in TYPES]}, found {key}")
    return _KNOWN[key]
