"""Makes row-major arrays of the inputs that are something else."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidArgument

Array = NDArray[Any]


def convert(name: str, value: Any, wanted: np.dtype[Any] | None) -> Array:
    """Python's numbers, and lists of them, take the dtype `wanted`; arrays keep theirs."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgument(f'input "{name}": expected an array, but {error}') from error
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    elif wanted is not None and not hasattr(value, "dtype") and array.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):
            array, given = array.astype(wanted), array
        if wanted.kind != "f" and not np.array_equal(array, given):
            raise InvalidArgument(f'input "{name}": expected {wanted}, found numbers that are not')
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")
