import pytest

from envsnap.model.failure import Failure
from envsnap.replay.row import Row
from envsnap.replay.verdict import Circumstances, Judgement, Observed, judge, judge_repeats

BUG = Failure("exception", "KeyError", "'q_proj'")
OTHER = Failure("exception", "KeyError", "'lm_head'")
GAP = Circumstances((Row("gpu.devices", "8 x H100", "none", "missing GPUs", gap=True),))


@pytest.mark.parametrize(
    ("recorded", "seen", "without_gap", "with_gap"),
    [
        (BUG, Observed(BUG), "reproduced", "reproduced"),
        (BUG, Observed(), "not-reproduced", "inconclusive"),
        (BUG, Observed(OTHER), "different-failure", "inconclusive"),
        (BUG, Observed(timed_out=True), "inconclusive", "inconclusive"),
        (None, Observed(), "not-reproduced", "inconclusive"),
        (None, Observed(BUG), "different-failure", "inconclusive"),
        (None, Observed(None, False, True, 1), "reproduced", "reproduced"),
        (None, Observed(None, False, True, 0), "not-reproduced", "inconclusive"),
        (None, Observed(None, False, True, 127), "inconclusive", "inconclusive"),
        (None, Observed(None, False, True, None), "inconclusive", "inconclusive"),
        (None, Observed(OTHER, False, True, 1), "different-failure", "inconclusive"),
    ],
)
def test_the_verdict_table(recorded, seen, without_gap, with_gap):
    assert judge(recorded, seen, Circumstances()).verdict == without_gap
    judgement = judge(recorded, seen, GAP)
    assert judgement.verdict == with_gap
    assert "missing GPUs" in judgement.reason


def test_a_match_by_signal_alone_is_weak():
    crash = Failure("signal", signal="SIGSEGV", message="Segmentation fault")
    judgement = judge(crash, Observed(crash), Circumstances())
    assert judgement.weak and "weak" in judgement.reason
    assert not judge(BUG, Observed(BUG), Circumstances()).weak


def test_a_check_that_fails_on_dummy_weights_proves_nothing():
    seen = Observed(checked=True, check_exit_code=1)
    assert judge(None, seen, Circumstances(real_weights=False)).verdict == "inconclusive"


def test_a_missing_module_is_a_gap_unless_the_maintainer_changed_the_packages():
    seen = Observed(Failure("exception", "ModuleNotFoundError", "No module named 'mine'"))
    assert judge(BUG, seen, Circumstances()).verdict == "inconclusive"
    assert judge(BUG, seen, Circumstances(variant=True)).verdict == "different-failure"


def test_a_network_error_is_a_gap_offline():
    seen = Observed(Failure("exception", "OfflineModeIsEnabled", "Cannot reach the hub"))
    assert judge(BUG, seen, Circumstances()).verdict == "inconclusive"
    assert judge(BUG, seen, Circumstances(offline=False)).verdict == "different-failure"


def test_repeats_are_counted():
    well, bad = Judgement("not-reproduced", "", ran_well=True), Judgement("reproduced", "")
    overall = judge_repeats([well] * 7 + [bad] * 3)
    assert (overall.verdict, overall.reason.strip()) == ("reproduced", "reproduced 3 of 10.")
    unsure = judge_repeats([well, Judgement("inconclusive", "")])
    assert (unsure.verdict, unsure.ran_well) == ("inconclusive", False)
