"""Translates between ONNX Runtime's, NumPy's and PyTorch's names for a type."""

import importlib
from typing import Any

from pellucid import InferenceSession, InvalidArgument, NodeArg
from pellucid._types import BFLOAT16, TYPES, ElementType, element_type


def _element(ort_type: str) -> ElementType:
    for element in TYPES:
        if ort_type == f"tensor({element.name})" and element.name != "string":
            return element
    raise InvalidArgument(f"expected a tensor of numbers, found {ort_type}")


def _type_of(name: str, ports: list[NodeArg]) -> str:
    types = {port.name: port.type for port in ports}
    if name not in types:
        raise InvalidArgument(f"expected a name among {list(types)}, found {name!r}")
    return types[name]


def _ports(session: InferenceSession) -> list[NodeArg]:
    return session.get_inputs() + session.get_outputs()


def _numpy(element: ElementType) -> Any:
    if element == BFLOAT16:
        raise InvalidArgument("expected a type that NumPy has, found bfloat16")
    return bool if element.name == "bool" else element.storage


def _torch(element: ElementType) -> Any:
    return getattr(importlib.import_module("torch"), element.numpy_name)


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(name, ort_session.get_inputs())

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(name, ort_session.get_outputs())

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return _numpy(_element(ort_type))

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return _torch(_element(ort_type))

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return _element(ort_type).code

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return _torch(element_type(numpy_type))

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        name = str(torch_type).removeprefix("torch.")
        return _numpy(BFLOAT16 if name == "bfloat16" else element_type(name))

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {port.name: _numpy(_element(port.type)) for port in _ports(ort_session)}

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {port.name: _torch(_element(port.type)) for port in _ports(ort_session)}

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        return {port.name: _element(port.type).code for port in _ports(ort_session)}
