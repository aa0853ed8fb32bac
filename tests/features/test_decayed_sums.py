import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from signn_sj.features.decayed_sums import MAX_AGE, DecayedSums


@given(st.integers(0, 2**16), st.integers(0, 40))
def test_decayed_sums_equal_their_formula(seed, event_count):
    rng = np.random.default_rng(seed)
    half_lives = np.array([0.5, 3, np.inf])
    key = rng.integers(4, size=event_count)
    clock = rng.random(event_count) * 6
    values = rng.integers(-1, 3, (event_count, 2))
    decayed_sums = DecayedSums(key, clock.astype(int), clock, values.astype(np.float32), half_lives)
    for t in range(-1, 8):
        sums, ages = decayed_sums.look_up(np.arange(5), t)
        age = t + 1 - clock
        for k in range(5):
            mask = (key == k) & (age > 0)
            expected_sums = values[mask].T @ 0.5 ** (age[mask, None] / half_lives)
            expected_ages = [age[mask & (column != 0)].min(initial=MAX_AGE) for column in values.T]
            assert sums[k] == pytest.approx(expected_sums, abs=1e-4)
            assert ages[k] == pytest.approx(expected_ages, abs=1e-4)
