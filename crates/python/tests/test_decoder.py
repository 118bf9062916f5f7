import numpy as np
import pytest

import pellucid

GRAPH = """
    grow (float[seen] past, float[n] new) => (float[1] sum, float[all] present) {
        present = Concat<axis = 0>(past, new)
        sum = ReduceSum(present)
    }
"""


def test_steps_carry_the_cache_and_compile_once(compile_text):
    session = compile_text(GRAPH)
    decoder = session.decoder({"present": "past"})
    assert decoder.state() == {}
    assert decoder.step({"past": [5.0], "new": [1.0, 2.0]}) == {"sum": 8}
    for step in range(2048):
        assert decoder.step({"new": [1.0]}) == {"sum": 9 + step}
    np.testing.assert_array_equal(decoder.state()["past"], [5, 1, 2] + [1] * 2048)
    assert session.compilations == 1


def test_a_reset_decoder_needs_its_state_again(compile_text):
    decoder = compile_text(GRAPH).decoder({"present": "past"})
    decoder.step({"past": [5.0], "new": [1.0]})
    decoder.reset()
    with pytest.raises(pellucid.InvalidArgument, match="past"):
        decoder.step({"new": [1.0]})


def test_an_unknown_name_is_refused(compile_text):
    with pytest.raises(pellucid.InvalidArgument, match="future"):
        compile_text(GRAPH).decoder({"future": "past"})
