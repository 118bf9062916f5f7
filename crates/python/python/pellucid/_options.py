"""Switches, and options under the names that ONNX Runtime gives them."""

import enum
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from . import _native
from ._errors import InvalidArgument
from ._results import parse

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

    # Hints to ONNX Runtime that change no result. They are accepted and have no effect.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    config: dict[str, str] = field(default_factory=dict)

    # These ask for files in ONNX Runtime's formats. A session warns that it writes none.
    enable_profiling: bool = False
    profile_file_prefix: str = ""
    optimized_model_filepath: str = ""

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.dims[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        self.config[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self.config[key]


def settings(options: SessionOptions) -> dict[str, Any]:
    """What the engine is told."""
    for name, count in {
        "intra_op_num_threads": options.intra_op_num_threads,
        **options.dims,
    }.items():
        if count < 0:
            raise InvalidArgument(f"{name}: expected 0 or more, found {count}")
    if options.enable_profiling or options.optimized_model_filepath:
        message = "no profile or optimized model is written; InferenceSession.trace records times"
        warnings.warn(message, stacklevel=3)
    disabled = options.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL
    return {
        "threads": options.intra_op_num_threads,
        "optimize": False if disabled and options.optimize is None else options.optimize,
        "passes": options.passes,
        "opt_limit": None if options.opt_limit is None else str(options.opt_limit),
        "dims": options.dims,
        "limits": ",".join(f"{name}={limit}" for name, limit in options.limits.items()),
        "map_files": options.map_files,
    }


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

    def add_run_config_entry(self, key: str, value: str) -> None:
        """A hint to ONNX Runtime, which has no effect."""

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


def passes() -> dict[str, str]:
    """What each pass does, by its name, in the order in which they run."""
    return {entry.name: entry.description for entry in parse(_native.passes())}


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def disable_telemetry_events() -> None:
    """There is no telemetry."""


def set_default_logger_severity(severity: int) -> None:
    """Sets the level of the logger `pellucid`, from 0 (verbose) to 4 (fatal)."""
    logging.getLogger("pellucid").setLevel(logging.DEBUG + 10 * severity)
