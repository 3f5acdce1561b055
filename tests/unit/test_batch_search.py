"""The search for the largest batch that fits always ends."""

from hypothesis import given
from hypothesis import strategies as st

from diagnose.probes.device_memory.loads import largest_passing


@given(st.integers(0, 2**20), st.integers(0, 2**20))
def test_it_takes_few_tries_from_any_guess(limit, guess):
    tries = []

    def passes(number):
        tries.append(number)
        assert len(tries) < 40
        return number <= limit

    assert 0.98 * min(limit, 2**16) <= largest_passing(passes, 2**16, guess) <= min(limit, 2**16)
