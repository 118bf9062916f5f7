"""`IOBinding`: inputs and outputs that are kept for several runs."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arrays import Array
from ._errors import InvalidArgument
from ._options import RunOptions
from ._value import OrtValue, check_device

if TYPE_CHECKING:
    from ._session import InferenceSession


class IOBinding:
    """Bound inputs are read where they lie. Outputs are copied into the memory bound to them.

    Memory that is bound by its address must stay valid for as long as it is bound.
    """

    def __init__(self, session: "InferenceSession") -> None:
        self._input_names = [port["name"] for port in session._about["inputs"]]
        self._output_names = session._positions
        self._inputs: dict[str, Any] = {}
        # `None` has each run make a new value.
        self._targets: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[_among(name, self._input_names, "input")] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """`element_type` is a NumPy dtype, or ONNX's number for one."""
        check_device(device_type)
        self.bind_cpu_input(name, OrtValue._from_address(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run gives a new value."""
        check_device(device_type)
        if buffer_ptr is None:
            self._bind_output(name, None)
        elif element_type is None or shape is None:
            raise InvalidArgument(f"output {name!r}: expected a type and a shape with its address")
        else:
            self._bind_output(name, OrtValue._from_address(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        if not ortvalue._array.flags.writeable:
            raise InvalidArgument(f"output {name!r}: expected memory to write to, found read-only")
        self._bind_output(name, ortvalue)

    def _bind_output(self, name: str, target: OrtValue | None) -> None:
        self._targets[_among(name, self._output_names, "output")] = target
        self._results.pop(name, None)

    def _run(self, session: "InferenceSession", run_options: RunOptions | None) -> None:
        names = list(self._targets or self._output_names)
        values = session.run_with_ort_values(names, self._inputs, run_options)
        results = dict(zip(names, values, strict=True))
        targets = {name: target for name, target in self._targets.items() if target is not None}
        # All are checked first, so that a run which fails has written nothing.
        for name, target in targets.items():
            if (made := results[name]._describe()) != (bound := target._describe()):
                raise InvalidArgument(f"output {name!r}: expected memory for {made}, found {bound}")
        for name, target in targets.items():
            target.update_inplace(results[name])
        self._results = results | targets

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        values = self._targets | self._results
        if missing := [name for name, value in values.items() if value is None]:
            raise InvalidArgument(f"expected a run since {missing} were bound, found none")
        return [value for value in values.values() if value is not None]

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Array | list[Any]]:
        return [np.array(v) if v.is_tensor() else v._contents() for v in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """There is no device to wait for."""

    synchronize_outputs = synchronize_inputs


def _among(name: str, names: Collection[str], role: str) -> str:
    if name not in names:
        raise InvalidArgument(f"expected an {role} among {list(names)}, found {name!r}")
    return name
