import runpy
from pathlib import Path

import numpy as np


def test_the_example_classifies_as_one_process_does(digits, session):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/ray_batch.py"))
    ray, images = example["ray"], np.random.default_rng(0).random((300, 1, 8, 8), np.float32)
    with example["local_ray"]():
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        rows = ray.data.from_items([{"id": n, "image": image} for n, image in enumerate(images)])
        found = example["classify"](digits, rows, actors=2).take_all()
    expected = session.run(None, {"image": images})[0].argmax(1)
    assert {row["id"]: row["digit"] for row in found} == dict(enumerate(expected))
