"""The threads of `run_async`."""

import functools
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

from ._native import optimize
from ._options import optimizing

Callback = Callable[[list[Any], Any, str], None]


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads, so each process has a pool of its own."""
    return ThreadPoolExecutor(thread_name_prefix="pellucid")


def start(run: Callable[[], list[Any]], callback: Callback, user_data: Any) -> None:
    """Runs on another thread, under this one's `set_optimize`."""
    optimized = optimize()

    def work() -> None:
        try:
            with nullcontext() if optimize() == optimized else optimizing(optimized):
                outputs, problem = run(), ""
        except Exception as error:
            outputs, problem = [], str(error) or repr(error)
        try:
            callback(outputs, user_data, problem)
        except Exception:
            logging.getLogger("pellucid").exception("the callback of run_async failed")

    _pool(os.getpid()).submit(work)
