"""Inputs and outputs that are not plain tensors, beside ONNX Runtime."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import pellucid


def sessions(graph):
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1]>'
    model = onnx.parser.parse_model(f"{header} {graph}").SerializeToString()
    ours, theirs = pellucid.InferenceSession(model), onnxruntime.InferenceSession(model)
    types = [[arg.type for arg in s.get_inputs() + s.get_outputs()] for s in (ours, theirs)]
    assert types[0] == types[1]
    return ours, theirs


@pytest.mark.parametrize("lengths", [[], [2], [3, 0, 1]])
def test_a_sequence_is_a_list_of_arrays(lengths):
    ours, theirs = sessions("""
        g (seq(int64) items, int64[n] x) => (seq(int64) more) { more = SequenceInsert(items, x) }
    """)
    feed = {"items": [np.arange(n) for n in lengths], "x": np.array([7, 8])}
    found, expected = ([x.tolist() for x in s.run(None, feed)[0]] for s in (ours, theirs))
    assert found == expected
    with pytest.raises(pellucid.InvalidArgument, match="expected elements of type i64"):
        ours.run(None, feed | {"items": [np.zeros(2)]})


@pytest.mark.parametrize(
    ("key", "labels"), [("int64", "ints = [5, 7]"), ("string", 'strings = ["no", "yes"]')]
)
def test_a_classifier_gives_labels_and_dictionaries(key, labels):
    ours, theirs = sessions(f"""
        g (float[n, 1] x) => ({key}[n] label, seq(map({key}, float)) maps) {{
            best, scores = ai.onnx.ml.LinearClassifier <classlabels_{labels},
                coefficients = [-1.0, 1.0], intercepts = [0.0, 0.5]> (x)
            label = Identity(best)
            maps = ai.onnx.ml.ZipMap <classlabels_{labels.replace("ints", "int64s")}> (scores)
        }}
    """)
    feed = {"x": np.array([[-2], [3]], np.float32)}
    (label, maps), expected = ours.run(None, feed), theirs.run(None, feed)
    assert (label.dtype, label.tolist()) == (expected[0].dtype, expected[0].tolist())
    assert maps == expected[1]
