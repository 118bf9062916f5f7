"""Classifies a Ray Data set of digit images: `python ray_batch.py MODEL`.

The session is pickled, weights included, so the workers need pellucid but not the model's file.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

# For `local_ray`: no usage reports, and loopback alone. Ray reads these as it is imported.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

import numpy as np
import ray
from numpy.typing import NDArray

import pellucid

Batch = dict[str, NDArray[Any]]


class Classify:
    """Each actor compiles the model once, when it unpickles the session."""

    def __init__(self, session: pellucid.InferenceSession) -> None:
        self.session = session

    def __call__(self, batch: Batch) -> Batch:
        (probabilities,) = self.session.run(None, {"image": batch["image"]})
        return {"id": batch["id"], "digit": probabilities.argmax(1)}


def classify(model: str, images: ray.data.Dataset, actors: int = 1) -> ray.data.Dataset:
    """From rows with an `id` and an `image` to rows with an `id` and a `digit`."""
    session = pellucid.InferenceSession(model, pellucid.SessionOptions(intra_op_num_threads=1))
    pool = ray.data.ActorPoolStrategy(size=actors)
    return images.map_batches(Classify, fn_constructor_args=[session], batch_size=64, compute=pool)


@contextmanager
def local_ray() -> Iterator[None]:
    """A Ray that talks to no other machine. On a cluster, `ray.init()` takes its place."""
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, HOME=home):
        # Without this file, Ray asks cloud metadata servers where it is, even with reports off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        with ray.init("local", num_cpus=3, include_dashboard=False, object_store_memory=100 << 20):
            yield


if __name__ == "__main__":
    noise = np.random.default_rng(0).random((1000, 1, 8, 8), dtype=np.float32)
    with local_ray():
        rows = ray.data.from_items([{"id": n, "image": image} for n, image in enumerate(noise)])
        classify(sys.argv[1], rows).show(5)
