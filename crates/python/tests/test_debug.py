import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pellucid


def test_taps_show_every_value_and_change_no_bit(session, digits, feed):
    values = session.tap(feed)
    assert_array_equal(values["probabilities"], session.run(None, feed)[0])
    plain = pellucid.InferenceSession(digits, pellucid.SessionOptions(optimize=False)).tap(feed)
    assert values.keys() == plain.keys() > values.recomputed > plain.recomputed
    for name, value in plain.items():
        assert_allclose(values[name], value, rtol=1e-4, atol=1e-4)


def test_selectors_pick_values(session, feed):
    assert len(session.tap(feed, "handle:1-2", "op:Softmax")) == 3
    with pytest.raises(pellucid.InvalidArgument, match="op:OPERATOR"):
        session.tap(feed, "Softmax")


def test_the_inspector_reads_a_dump(session, feed, tmp_path):
    session.trace(feed, "all", runs=3, path=tmp_path / "run.etdp")
    inspector = pellucid.Inspector(tmp_path / "run.etdp")
    assert [block.runs for block in inspector.blocks] == [3]
    for name, value in session.tap(feed).items():
        assert_array_equal(inspector.tensors()[name], value)
    frame = inspector.to_dataframe()
    assert frame.p50_ms.sum() > 0 and "Conv" in set(frame.ops.explode())
    assert "Conv" in repr(inspector)

    inspector.save_trace(tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    inspector.save_html(tmp_path / "run.html")
    assert "probabilities" in (tmp_path / "run.html").read_text()


def test_a_buffer_may_be_elsewhere(session, feed, tmp_path):
    session.trace(feed, "op:Softmax", path=tmp_path / "run.etdp")
    buffer = (tmp_path / "run.etdp.bin").rename(tmp_path / "moved")
    assert "probabilities" in pellucid.Inspector(tmp_path / "run.etdp", buffer).tensors()
    with pytest.raises(FileNotFoundError):
        pellucid.Inspector(tmp_path / "absent.etdp")


def test_a_right_model_has_no_divergence(digits, feed):
    comparison = pellucid.diff(digits, feed)
    assert comparison.first_divergence is None
    assert comparison.to_dataframe().local_snr.min() > 100
    assert "No divergence" in repr(comparison)


def test_diff_names_the_value_that_was_changed(session, feed, tmp_path):
    theirs = session.tap(feed)
    name = list(theirs)[2]
    theirs[name] += 1
    np.savez(tmp_path / "theirs.npz", **theirs)
    for against in (theirs, tmp_path / "theirs.npz"):
        row = pellucid.diff(session, feed, against=against).first_divergence
        assert (row.value, row["at_fault"]) == (name, "theirs")
        assert row.accumulated.max_abs == pytest.approx(1)
    assert pellucid.diff(session, feed, against=theirs, atol=1e3).first_divergence is None


def test_two_dumps_are_compared(session, feed, tmp_path):
    first = session.trace(feed, "all", path=tmp_path / "first.etdp")
    same = pellucid.diff(tmp_path / "first.etdp", first)
    assert same.first_divergence is None and same.rows[0].accumulated.snr == math.inf
    other = session.trace({"image": feed["image"] * 2}, "all")
    assert pellucid.diff(first, other).first_divergence.handles == [1]
    with pytest.raises(pellucid.InvalidArgument):
        pellucid.diff(first, feed)


def test_bisect_finds_the_first_rewrite_that_changes_a_bit(session, digits, feed):
    assert pellucid.bisect(session, feed).culprit is None
    found = pellucid.bisect(digits, feed, rtol=0, atol=0)
    assert found.culprit["pass"] in repr(found)

    def outputs(limit):
        options = pellucid.SessionOptions(opt_limit=limit)
        return pellucid.InferenceSession(digits, options).run(None, feed)[0].tobytes()

    assert outputs(0) == outputs(found.culprit.number - 1) != outputs(found.culprit.number)


def test_bisect_may_ask_a_command(session, feed):
    found = pellucid.bisect(session, feed, command='test "$PELLUCID_OPT_LIMIT" -lt 3')
    assert found.culprit.number == 3


def test_names_stay_text_in_a_notebook(compile_text):
    session = compile_text('g (float[1] x) => (float[1] "<b>") { "<b>" = Sqrt(x) }')
    origin = session.check_nan({"x": [-1]})
    assert origin.node.op == "Sqrt" and session.check_nan({"x": [1]}) is None
    for report in (origin, pellucid.diff(session, {"x": [1]}), session.trace({"x": [1]}, "all")):
        assert "&lt;b&gt;" in report._repr_html_() and "<b>" not in report._repr_html_()


def test_an_etrecord_names_executorchs_values(digits):
    folder = digits.parents[2] / "crates/etdump/tests/fixtures/with_record_portable"
    dump, record = folder / "etdump.etdp", folder / "etrecord.bin"
    first = pellucid.Inspector(dump, etrecord=record).blocks[-1].events[0]
    assert (first.ops, first.handles) == (["aten.conv2d.default"], [1])
    feed = dict(np.load(folder / "input.npz"))
    comparison = pellucid.diff(folder / "model.pt2", feed, against=dump, etrecord=record)
    assert not comparison.diverges and {"conv2d", "gelu"} < {row.value for row in comparison.rows}
    assert not pellucid.diff(dump, dump, etrecord=record).diverges
    with pytest.raises(pellucid.InvalidArgument, match="etrecord"):
        pellucid.diff(folder / "model.pt2", feed, etrecord=record)


def test_a_captured_run_gives_its_inputs_back(digits, feed, monkeypatch, tmp_path):
    monkeypatch.setenv("PELLUCID_DUMP", str(tmp_path))
    session, feeds = pellucid.InferenceSession(digits), [feed, {"image": feed["image"][:1] * 2}]
    for each in feeds:
        session.run(None, each)
    (dump,) = map(pellucid.Inspector, tmp_path.glob("*.etdp"))
    np.testing.assert_equal([dump.inputs(), dump.inputs(run=1)], feeds)
    with pytest.raises(pellucid.Error, match="2"):
        dump.inputs(2)
