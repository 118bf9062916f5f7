"""The package as a guest in a server."""

import inspect
import logging
import pickle
import signal
import threading

import numpy as np
import onnx
import onnx.parser
import pytest

import pellucid
from pellucid import InferenceSession, SessionOptions

ENDLESS = """
endless (int64 trips, float[1] x) => (float[1] y) {
  y = Loop(trips, , x) <body = step (int64 i, bool go, float[1] a) => (bool more, float[1] b) {
    more = Identity(go)
    b = Cos(a)
  }>
}
"""
FOR_EVER = {"trips": np.array(1 << 62), "x": np.ones(1, np.float32)}


def table_model(seed):
    """Over 8 MB of weights, some gathered from and some multiplied by."""
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> g (int64[n] rows) => (float[n, 256] y) {'
        " picked = Gather(table, rows) y = MatMul(picked, matrix) }"
    )
    for name, rows in {"table": 9000, "matrix": 256}.items():
        weight = np.random.default_rng(seed).random((rows, 256), dtype=np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model


@pytest.fixture
def alarm():
    """Has a handler called soon, as that of Ctrl-C would be."""
    earlier = signal.getsignal(signal.SIGALRM)

    def ring(handler):
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)

    yield ring
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, earlier)


def test_a_session_keeps_the_model_that_it_loaded(tmp_path):
    path, feed = tmp_path / "model.onnx", {"rows": np.array([0, 8999])}
    onnx.save(table_model(0), path)
    session = InferenceSession(path)
    [first] = session.run(None, feed)
    mapped = InferenceSession(path, SessionOptions(map_files=True))
    assert (mapped.run(None, feed)[0] == first).all()
    del mapped
    assert (pickle.loads(pickle.dumps(session)).run(None, feed)[0] == first).all()

    onnx.save(table_model(1), path)
    assert (session.run(None, feed)[0] == first).all()
    with pytest.raises(pellucid.Fail, match="has changed"):
        pickle.dumps(session)


@pytest.mark.parametrize("call", ["run", "tap", "check_nan", "diff"])
def test_ctrl_c_ends_a_call(compile_text, alarm, call):
    session = compile_text(ENDLESS)
    calls = {
        "run": lambda: session.run(None, FOR_EVER),
        "tap": lambda: session.tap(FOR_EVER, "outputs"),
        "check_nan": lambda: session.check_nan(FOR_EVER),
        "diff": lambda: pellucid.diff(session, FOR_EVER),
    }
    alarm(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        calls[call]()
    assert session.run(None, {**FOR_EVER, "trips": np.array(1)})[0] == pytest.approx(np.cos(1))


def test_a_handler_that_does_not_raise_lets_the_run_go_on(compile_text, alarm):
    session, options, handled = compile_text(ENDLESS), pellucid.RunOptions(), []

    def handler(*_):
        handled.append(session.run(None, {**FOR_EVER, "trips": np.array(0)})[0][0])
        threading.Timer(0.3, setattr, (options, "terminate", True)).start()

    alarm(handler)
    with pytest.raises(pellucid.Cancelled):
        session.run(None, FOR_EVER, options)
    assert handled == [1]
    assert options.terminate


def test_limits_come_from_the_options_and_then_from_the_variable(digits, monkeypatch):
    with pytest.raises(pellucid.Fail, match="`nodes` is 5"):
        InferenceSession(digits, SessionOptions(limits={"nodes": 5}))
    with pytest.raises(pellucid.InvalidArgument, match="run_memory"):
        InferenceSession(digits, SessionOptions(limits={"memory": 5}))
    monkeypatch.setenv("PELLUCID_LIMITS", "nodes=6")
    with pytest.raises(pellucid.Fail, match="`nodes` is 6"):
        InferenceSession(digits)
    InferenceSession(digits, SessionOptions(limits={"nodes": 50}))


def test_each_session_reads_the_environment(digits, monkeypatch, capfd):
    InferenceSession(digits)
    with monkeypatch.context() as patch:
        patch.setenv("PELLUCID_LOG", ">>executor")
        patch.setenv("PELLUCID_THREADS", "3")
        InferenceSession(digits)
    assert "threads=3 (from PELLUCID_THREADS)" in capfd.readouterr().err
    InferenceSession(digits)
    assert not capfd.readouterr().err


def test_the_log_names_the_line_that_set_optimize(caplog):
    def switch():
        lines.append(inspect.currentframe().f_lineno)
        pellucid.set_optimize(False)
        with pellucid.optimizing(True):
            pass

    lines, thread = [], threading.Thread(target=switch)
    with caplog.at_level(logging.DEBUG, "pellucid.debug"):
        thread.start()
        thread.join()
    places = [message.split(" at ")[1] for message in caplog.messages]
    assert places == [f"{__file__}:{lines[0] + offset}" for offset in (1, 2, 2)]
