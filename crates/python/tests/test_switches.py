import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import pellucid
from pellucid import InferenceSession, SessionOptions


def kernels(session, feed):
    return len(session.trace(feed).blocks[0].events)


def test_the_switch_is_this_threads_and_is_restored(session, feed):
    optimized = kernels(session, feed)
    with pytest.raises(KeyError), pellucid.optimizing(False), ThreadPoolExecutor(1) as pool:
        assert not pellucid.optimize()
        assert kernels(session, feed) > optimized
        assert pool.submit(kernels, session, feed).result() == optimized
        raise KeyError
    assert pellucid.optimize()


def test_set_optimize_lasts():
    def switch():
        pellucid.set_optimize(False)
        return pellucid.optimize()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(switch).result() is False


def test_each_option_reaches_the_compiler(session, digits, feed):
    def count(**options):
        return kernels(InferenceSession(digits, SessionOptions(**options)), feed)

    off, disabled = count(optimize=False), pellucid.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert off > kernels(session, feed) == count(optimize=True, graph_optimization_level=disabled)
    assert off == count(graph_optimization_level=disabled) == count(opt_limit=0)
    assert off == count(passes=",".join(f"-{name}" for name in pellucid.passes()))


@pytest.mark.parametrize(
    "wrong", [{"passes": "nope"}, {"opt_limit": -1}, {"intra_op_num_threads": -1}]
)
def test_a_wrong_option_is_named(digits, wrong):
    with pytest.raises(pellucid.InvalidArgument, match=next(iter(wrong))):
        InferenceSession(digits, SessionOptions(**wrong))


def test_a_misspelt_option_is_refused():
    with pytest.raises(AttributeError):
        SessionOptions().intra_op_threads = 1


def test_logs_reach_the_loggers_that_listen(digits, caplog):
    InferenceSession(digits)
    assert not caplog.records
    with caplog.at_level(logging.DEBUG, "pellucid.update"):
        InferenceSession(digits)
    assert {record.name for record in caplog.records} == {"pellucid.update"}
    assert {message.split(":")[0] for message in caplog.messages} & pellucid.passes().keys()
    with caplog.at_level(logging.DEBUG, "pellucid"):
        InferenceSession(digits)
    assert "pellucid.dump" in {record.name for record in caplog.records}


def test_the_environment_is_read(digits):
    script = "import pellucid, sys; pellucid.InferenceSession(sys.argv[1])"

    def stderr(**variables):
        command, environment = [sys.executable, "-c", script, digits], os.environ | variables
        return subprocess.run(command, env=environment, capture_output=True, text=True).stderr

    assert "[UPDATE " in stderr(PELLUCID_LOG=">*")
    assert "InvalidArgument: PELLUCID_PASSES" in stderr(PELLUCID_PASSES="nope")


def test_set_seed_repeats_the_sequence_of_runs(compile_text):
    def two_runs():
        session = compile_text("noise () => (float[4] y) { y = RandomNormal<shape = [4]>() }")
        return [session.run(None, {})[0].tolist() for _ in range(2)]

    pellucid.set_seed(5)
    first, second = two_runs()
    assert first != second
    assert two_runs() == [first, second]
    pellucid.set_seed(None)
    assert two_runs() != two_runs()
