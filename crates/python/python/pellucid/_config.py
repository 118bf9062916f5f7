"""What becomes of ONNX Runtime's configuration entries and names of optimizers."""

import os
import re
from collections.abc import Iterable, Mapping

from . import _native
from ._errors import Unsupported
from ._results import parse

# Entries that ask for other results or other files, with the values that do not.
_REFUSED = {
    "ep.context_enable": ("0",),
    "mlas.enable_gemm_fastmath_arm64_bfloat16": ("0",),
    "mlas.use_lut_gemm": ("0",),
    "optimization.enable_cast_chain_elimination": ("0",),
    "optimization.enable_gelu_approximation": ("0",),
    "session.disable_cpu_ep_fallback": ("0",),
    "session.enable_dq_matmulnbits_fusion": ("0",),
    "session.enable_quant_qdq_cleanup": ("0",),
    "session.model_external_initializers_file_folder_path": ("",),
    "session.qdq_matmulnbits_accuracy_level": ("0", "1"),
    "session.set_denormal_as_zero": ("0",),
}
# Entries that ask for floating-point arithmetic, with the passes that would use integers.
_HONOURED = {
    "mlas.qnbit.force_fp32": ("quantize-activations",),
    "session.disable_quant_qdq": ("integer-products", "requantize"),
}


def passes() -> dict[str, str]:
    """What each pass does, by its name, in the order in which they run."""
    return {entry.name: entry.description for entry in parse(_native.passes())}


def check_entries(config: Mapping[str, str]) -> None:
    for key, value in config.items():
        if value not in _REFUSED.get(key, [value]):
            expected = " or ".join(map(repr, _REFUSED[key]))
            raise Unsupported(f"the setting {key!r}: expected {expected}, found {value!r}")


def pass_filter(
    chosen: str | None, config: Mapping[str, str], disabled: Iterable[str]
) -> str | None:
    """The `chosen` passes but for those that are disabled. ONNX Runtime's optimizers never run."""
    names = {*disabled}
    names.update(re.split("[,;]", config.get("optimization.disable_specified_optimizers", "")))
    names.update(name for key in _HONOURED if config.get(key) == "1" for name in _HONOURED[key])
    if not (off := [name for name in passes() if name in names]):
        return chosen
    text = os.environ.get("PELLUCID_PASSES", "") if chosen is None else chosen
    items = text.lower().replace(",", " ").split()
    if not items or items[0].startswith("-"):
        return ",".join(items + [f"-{name}" for name in off])
    kept = [item for item in items if item not in off]
    return ",".join(kept or [f"-{name}" for name in passes()])
