import functools

import pytest

from testing.fake_clock import FakeClock


@pytest.fixture
def clock():
    return FakeClock()


def run_in_virtual_time(test):
    """Run an async test, which must take the `clock` fixture, on that clock."""

    @functools.wraps(test)
    def run_test(**fixtures):
        fixtures["clock"].run(test(**fixtures))

    return run_test
