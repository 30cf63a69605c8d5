"""The fuzzers run by hand, so this keeps their targets from rotting."""

import pytest

from fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_takes_its_seeds_whole_and_cut(name):
    run, seeds = TARGETS[name]
    inputs = list(seeds())
    assert inputs
    for seed in inputs:
        for size in (0, len(seed) // 2, len(seed)):
            run(seed[:size])
