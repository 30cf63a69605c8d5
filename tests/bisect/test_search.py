import math
import random
from itertools import combinations

import pytest

from envsnap.bisect.search import boundary, smallest


@pytest.mark.parametrize("count", [0, 1, 2, 7, 8, 100])
def test_every_boundary_is_found_within_the_bound(count):
    for first_bad in range(count + 1):
        steps = []

        def test(place, left, first_bad=first_bad, steps=steps):
            steps.append(left)
            return "bad" if place >= first_bad else "good"

        assert boundary(count, test) == (first_bad - 1, first_bad)
        assert len(steps) <= math.ceil(math.log2(count + 1))
        assert all(left >= len(steps) - done for done, left in enumerate(steps, 1))


def test_skips_widen_the_answer_only_when_they_touch_the_boundary():
    chance = random.Random(1)
    for _ in range(300):
        first_bad = chance.randrange(21)
        results = ["bad" if place >= first_bad else "good" for place in range(20)]
        results = ["skip" if chance.random() < 0.4 else result for result in results]
        good, bad = boundary(20, lambda place, left, results=results: results[place])
        assert good == max((p for p, r in enumerate(results) if r == "good"), default=-1)
        assert bad == min((p for p, r in enumerate(results) if r == "bad"), default=20)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_items_that_matter_only_together_are_found(size):
    for needed in combinations(range(12), size):

        def test(kept, left, needed=needed):
            return "bad" if set(needed) <= set(kept) else "good"

        assert smallest(range(12), test) == (list(needed), True)


def test_an_item_that_cannot_be_tested_alone_is_kept_and_flagged():
    def test(kept, left):
        return "skip" if (3 in kept) != (8 in kept) else "bad" if 8 in kept else "good"

    assert smallest(range(12), test) == ([3, 8], False)
