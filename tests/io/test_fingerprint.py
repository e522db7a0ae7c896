import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import diffgal as dg
from diffgal.io.fingerprint import fingerprint


@given(st.floats(0.01, 0.5, width=64), st.floats(1e-5, 0.1))
def test_every_number_counts_but_not_its_last_digits(sigma, change):
    sigma = float(np.float32(sigma))
    same, other = (fingerprint(dg.Scatter(sigma + step)) for step in (1e-13, change))
    assert fingerprint(dg.Scatter(sigma)) == same != other


def test_shapes_text_and_static_fields_count():
    kinds = [dg.Schechter(-3.0, 11.0, -1.0, kind=kind) for kind in ("true", "observed")]
    parts = [np.zeros((2, 3)), np.zeros((3, 2)), np.array(["a"]), np.array(["b"]), "a", 1, 2, None, *kinds]
    assert len(set(map(fingerprint, parts))) == len(parts)
