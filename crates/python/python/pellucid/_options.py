"""Switches, and options under the names that ONNX Runtime gives them."""

import enum
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from . import _native
from ._config import check_entries, pass_filter
from ._errors import InvalidArgument, Unsupported
from ._value import OrtValue

PROVIDER = "CPUExecutionProvider"
Provider = str | tuple[str, Mapping[str, Any]]


class GraphOptimizationLevel(enum.IntEnum):
    """The first turns optimization off; the others leave it as it is."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Both run one kernel at a time, on all threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """The compiler chooses the order under each."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class SessionOptions:
    """How a model is compiled and run. What is left open follows the environment."""

    intra_op_num_threads: int = 0
    """0 leaves it to `PELLUCID_THREADS`, or else uses all that the process may."""
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimize: bool | None = None
    """Wins over the level, `set_optimize` and `PELLUCID_OPTIMIZE`."""
    passes: str | None = None
    """`"-a,-b"` for all passes but these, or `"a,b"` for only these."""
    opt_limit: int | str | None = None
    """Only the first N rewrites, or `"a=N:b=M"` for a limit on each pass."""
    dims: dict[str, int] = field(default_factory=dict)
    """Sizes for the inputs' named dimensions."""
    limits: dict[str, int] = field(default_factory=dict)
    """Such as `{"run_memory": 1 << 30}`. The others follow `PELLUCID_LIMITS`."""
    map_files: bool = False
    """Maps large files in place. Changing one while the session lives may then crash Python."""
    enable_cpu_mem_arena: bool = True
    """Whether the memory of a run is kept for the next."""
    enable_profiling: bool = False
    """Times each kernel of each run, for `InferenceSession.end_profiling`."""
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    """A session copies its model's file there, since compiled code has no ONNX form."""

    # What the methods below were given.
    config: dict[str, str] = field(default_factory=dict)
    disabled_optimizers: list[str] = field(default_factory=list)
    free_dims: dict[str, int] = field(default_factory=dict)
    initializers: dict[str, OrtValue] = field(default_factory=dict)

    # Hints to ONNX Runtime that change no result. They are accepted and have no effect.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Like `dims`, but a model need not have the name."""
        self.free_dims[name] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Replaces the weight of this name, in the models that have one."""
        self.initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        self.initializers.update(zip(names, values, strict=True))

    def add_session_config_entry(self, key: str, value: str) -> None:
        """An entry that would change results is honoured, or raises `Unsupported`."""
        check_entries({key: value})
        self.config[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self.config[key]

    def add_provider(self, name: str, options: Mapping[str, Any]) -> None:
        check_providers([name])

    def has_providers(self) -> bool:
        return False

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        raise Unsupported(f"expected a dimension's name, found the denotation {denotation!r}")

    def register_custom_ops_library(self, path: str) -> None:
        raise Unsupported(f"{path}: ONNX Runtime's libraries of operators cannot be loaded")


def settings(options: SessionOptions) -> dict[str, Any]:
    """What the engine is told."""
    for name, count in {
        "intra_op_num_threads": options.intra_op_num_threads,
        **options.dims,
        **options.free_dims,
    }.items():
        if count < 0:
            raise InvalidArgument(f"{name}: expected 0 or more, found {count}")
    check_entries(options.config)
    disabled = options.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL
    return {
        "threads": options.intra_op_num_threads,
        "optimize": False if disabled and options.optimize is None else options.optimize,
        "passes": pass_filter(options.passes, options.config, options.disabled_optimizers),
        "opt_limit": None if options.opt_limit is None else str(options.opt_limit),
        "dims": options.dims,
        "limits": ",".join(f"{name}={limit}" for name, limit in options.limits.items()),
        "keep_memory": bool(options.enable_cpu_mem_arena),
        "map_files": options.map_files,
    }


def overrides(options: SessionOptions) -> tuple[dict[str, Any], dict[str, int]]:
    """The weights and sizes that take the place of the file's."""
    return options.initializers, options.free_dims


def check_providers(providers: Sequence[Provider] | None) -> None:
    for provider in [providers] if isinstance(providers, str) else providers or []:
        if (name := provider if isinstance(provider, str) else provider[0]) != PROVIDER:
            warnings.warn(f"{name!r} is not available, so {PROVIDER!r} is used", stacklevel=3)


class RunOptions:
    """Lets another thread end the runs that were given these options."""

    def __init__(self) -> None:
        self._cancellation = _native.Cancellation()
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False
        self._config: dict[str, str] = {}

    def add_run_config_entry(self, key: str, value: str) -> None:
        """A hint to ONNX Runtime, which has no effect."""
        self._config[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._config[key]

    def add_active_adapter(self, adapter: object) -> None:
        raise Unsupported("LoRA adapters cannot be activated; feed their weights as inputs")

    @property
    def terminate(self) -> bool:
        """While it is true, runs raise `Cancelled`."""
        return self._cancellation.requested

    @terminate.setter
    def terminate(self, requested: bool) -> None:
        self._cancellation.requested = requested


@contextmanager
def optimizing(enabled: bool) -> Iterator[None]:
    """`set_optimize` for the length of a `with` block."""
    guard = _native.OptimizeGuard(enabled)
    try:
        yield
    finally:
        guard.restore()


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_all_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def disable_telemetry_events() -> None:
    """There is no telemetry."""


def enable_telemetry_events() -> None:
    """There is no telemetry."""


def preload_dlls(*args: object, **kwargs: object) -> None:
    """There are no libraries of a GPU to load."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """The logger has only its level."""


def set_default_logger_severity(severity: int) -> None:
    """Sets the level of the logger `pellucid`, from 0 (verbose) to 4 (fatal)."""
    logging.getLogger("pellucid").setLevel(logging.DEBUG + 10 * severity)
