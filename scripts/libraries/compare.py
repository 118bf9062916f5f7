"""Runs each of programs/ on ONNX Runtime and, unchanged, on pellucid, and compares what they give.

python compare.py FOLDER [PROGRAM ...]

A program runs in FOLDER, and saves arrays by name to the file that is its argument.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

PROGRAMS = {
    path.stem: path for path in sorted(Path(__file__).resolve().parent.glob("programs/*.py"))
}
# The largest difference between floats, over the largest of them. All else must be equal.
TOLERANCE = 1e-3


def run(program: Path, folder: Path, on_pellucid: bool) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "results.npz")
        command = [
            sys.executable,
            *(["-m", "pellucid"] if on_pellucid else []),
            str(program),
            str(saved),
        ]
        # A dump shows which engine ran.
        environment = os.environ | {"PELLUCID_DUMP": scratch, "PELLUCID_DUMP_RUNS": "0"}
        ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if ended.returncode:
            raise RuntimeError(f"exit status {ended.returncode}\n{ended.stderr[-3000:]}")
        if any(Path(scratch).glob("*.etdp")) != on_pellucid:
            raise RuntimeError("the wrong engine ran")
        with np.load(saved) as results:
            return dict(results)


def compare(expected: np.ndarray, found: np.ndarray) -> tuple[bool, str]:
    if expected.shape != found.shape or expected.size == 0:
        return False, f"the shapes {expected.shape} and {found.shape}"
    if expected.dtype.kind == "f":
        gap = np.abs(expected - found).max() / np.abs(expected).max()
        return bool(gap <= TOLERANCE), f"{list(expected.shape)} within {gap:.1e}"
    if np.array_equal(expected, found):
        return True, f"{found.tolist()!r:.120}"
    return False, f"{expected.tolist()!r} and {found.tolist()!r}"


def check(name: str, folder: Path) -> bool:
    try:
        expected, found = (run(PROGRAMS[name], folder, replaced) for replaced in (False, True))
    except RuntimeError as error:
        print(f"FAILED  {name}: {error}", flush=True)
        return False
    verdicts = {key: compare(expected[key], found[key]) for key in expected}
    for key, (agrees, text) in verdicts.items():
        print(f"{'same   ' if agrees else 'DIFFERS'} {name} {key}: {text}", flush=True)
    return all(agrees for agrees, _ in verdicts.values())


if __name__ == "__main__":
    if len(sys.argv) < 2 or set(sys.argv[2:]) - set(PROGRAMS):
        sys.exit(f"{__doc__}\nThe programs are {', '.join(PROGRAMS)}.")
    passed = [check(name, Path(sys.argv[1])) for name in sys.argv[2:] or PROGRAMS]
    sys.exit(not all(passed))
