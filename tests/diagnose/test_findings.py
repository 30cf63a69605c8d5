"""Each rule on a case where it fires, and on the nearest ones where it must not."""

import re
import shlex
from pathlib import Path

import msgspec
import pytest

from envsnap.diagnose.findings import RULES, diagnose, settles
from envsnap.diagnose.known_errors import KNOWN_ERRORS
from envsnap.diagnose.missing import missing
from envsnap.failure.root_cause import root_cause
from envsnap.model.snapshot import LOG_MEMBER, Recording, Snapshot
from tests.diagnose.cases import damage, errors, gpus, host, words
from tests.diagnose.cases.build import env, fails, flags, installed

CASES = gpus.CASES + host.CASES + words.CASES + errors.CASES + damage.CASES
ABOUT_THE_PASTE = (
    *("only-the-clients-error", "cause-not-in-log", "env-log-mismatch", "secret-in-report"),
)


def recorded(facts):
    """`facts` maps dotted fields to values. Those of a machine start with "m."."""
    tree = {"origin": "capture", "m": {}}
    for path, value in facts.items():
        *parents, name = path.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = value
    log = tree.pop("log", "")
    tree.setdefault("failure", msgspec.to_builtins(root_cause(log)))
    tree["machines"] = [tree.pop("m"), *tree.pop("others", ())]
    return Recording(msgspec.convert(tree, Snapshot), {LOG_MEMBER: log.encode()})


def findings(facts):
    return {finding.id: finding for finding in diagnose(recorded(facts))}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_rule_fires_with_evidence_and_concrete_advice(case):
    found = findings(case.facts)
    assert [name for name in found if not found[name].note or name == case.id] == [case.id]
    assert found[case.id].evidence
    assert case.says in " ".join((*found[case.id].evidence, found[case.id].advice))
    assert not re.search(r"\{[a-z_]+\}", found[case.id].summary + found[case.id].advice)
    assert (found[case.id].link or "").startswith("https://") == (case.id not in ABOUT_THE_PASTE)


@pytest.mark.parametrize(
    ("case", "change"),
    [pytest.param(case, change, id=case.id) for case in CASES for change in case.silent_with],
)
def test_rule_is_silent_on_the_nearest_healthy_case(case, change):
    assert case.id not in findings(case.facts | change)


def test_unknown_facts_are_no_evidence():
    assert findings({}) == findings({"origin": "import", "report": {}}) == {}


@pytest.mark.parametrize("case", damage.CASES, ids=lambda case: case.id)
def test_damage_is_a_note_when_the_failure_is_elsewhere(case):
    assert findings(case.facts | fails("KeyError: 'other'"))[case.id].note


def test_a_conflict_is_a_note_unless_it_is_in_the_traceback():
    facts = next(case.facts for case in CASES if case.id == "dependency-conflict")
    assert not findings(facts)["dependency-conflict"].note
    assert findings(facts | {"log": ""})["dependency-conflict"].note


@pytest.mark.parametrize("hostile", ["a'`id`'", "$(id", "-x", "a\nid"])
def test_m6_a_command_in_advice_holds_a_bundles_value_as_one_word_or_not_at_all(hostile):
    offline = fails("LocalEntryNotFoundError: no") | {"engine.model": hostile}
    assert "hf download MODEL " in findings(offline)["hub-unreachable"].advice
    conflict = findings(installed("a 1", "b 1", requires=[f"b==={hostile}"]))
    for finding in conflict.values():
        assert shlex.split(finding.advice.partition("pip install ")[2]) == [f"b==={hostile}"]


def test_transformers_advice_stays_within_what_the_engine_requires():
    facts = installed("vllm 0.9.2", "transformers 4.54.1", requires=["transformers>=4.51.1"])
    facts |= {"checkpoint": {"id": "m", "transformers_version": "4.21.0"}}
    twice = fails("ValueError: 'aimv2' is already used by a Transformers config")
    found = findings(facts | twice)["transformers-mismatch"]
    assert "'transformers>=4.51.1,<4.54'" in found.advice and "4.21" not in str(found)
    assert found.changes == ("--with 'transformers>=4.51.1,<4.54'",)
    in_model = fails("ImportError: cannot import name 'X' from 'transformers'")
    assert "an older release" in findings(facts | in_model)["transformers-mismatch"].advice
    facts |= installed("vllm 0.9.2", "transformers 4.55.0", requires=["transformers>=4.55"])
    assert "pip" not in findings(facts | twice)["transformers-mismatch"].advice


@pytest.mark.parametrize(("version", "fits"), [("4.50.0", True), ("5.5.0", False)])
def test_an_unknown_architecture_is_not_met_with_an_older_transformers(version, fits):
    facts = installed("vllm 0.19.0", f"transformers {version}", requires=["transformers>=4.56,<5"])
    unknown = "ValueError: Transformers does not recognize this architecture"
    found = findings(facts | fails(unknown, file="transformers/auto.py"))
    assert ("pip install" in found["transformers-mismatch"].advice) == fits
    assert found["dependency-conflict"].note


@pytest.mark.parametrize(
    ("version", "hint", "facts", "raises"),
    [
        ("0.11.0", "", {}, True),
        ("0.35.0", "", {}, False),
        ("0.35.0", "", flags(enable_extensible_kv_cache="false"), True),
        ("0.35.0", "", flags(num_gpu_blocks_override=9), True),
        ("0.35.0+xpu", "", {}, True),
        ("0.35.0", "Try increasing `gpu_memory_utilization`", {}, True),
        ("dev", "The extensible KV cache already takes all device memory", {}, False),
    ],
)
def test_a_memory_share_that_is_whole_by_default_is_not_to_be_raised(version, hint, facts, raises):
    facts = facts | fails(f"ValueError: No available memory for the cache blocks. {hint}")
    found = findings(facts | {"engine.name": "vllm", "engine.version": version})
    assert ("raise --gpu-memory" in found["kv-cache-no-memory"].advice) == raises


def test_a_setting_to_try_is_one_that_the_run_did_not_have():
    facts = fails("RuntimeError: CUDA error: an illegal memory access was encountered")
    found = findings(facts)["gpu-kernel-fault"]
    assert found.changes == ("--arg=--enforce-eager",)
    assert "CUDA_LAUNCH_BLOCKING=1" in found.advice and "--enforce-eager" in found.advice
    facts |= flags(enforce_eager="true") | env(CUDA_LAUNCH_BLOCKING="1")
    found = findings(facts)["gpu-kernel-fault"]
    assert found.changes == () and "Run with" not in found.advice


@pytest.mark.parametrize(
    ("error", "facts", "tool"),
    [
        ("CUDA out of memory", {}, "nvidia-smi"),
        ("HIP out of memory", {"m.gpu.vendor": "nvidia"}, "rocm-smi"),
        ("CUDA out of memory", {"m.torch.hip": "6.4"}, "rocm-smi"),
        ("NPU out of memory", {}, "npu-smi info"),
    ],
)
def test_advice_names_the_tools_of_the_hardware_that_failed(error, facts, tool):
    found = findings(fails(f"RuntimeError: {error}", "load_model") | facts)
    assert f"with {tool} that" in found["gpu-out-of-memory"].advice


@pytest.mark.parametrize(("version", "says_both"), [(None, True), ("1.0.1", False)])
def test_a_renamed_flag_is_given_both_ways_for_an_unknown_release(version, says_both):
    facts = fails("RuntimeError: an illegal memory access") | {"engine.name": "sglang"}
    advice = findings(facts | {"engine.version": version})["gpu-kernel-fault"].advice
    assert "--disable-decode-cuda-graph" in advice
    assert ("Before 1.0, " in advice and "is --disable-cuda-graph." in advice) == says_both


def test_the_download_to_make_is_the_one_that_failed():
    said = "E.OfflineModeIsEnabled: Cannot reach https://huggingface.co/datasets/a/b/resolve/main/c"
    found = findings(fails(said) | {"engine.model": "org/m"})["hub-unreachable"]
    assert "hf download a/b --repo-type dataset " in found.advice


def test_sglang_is_given_its_own_flags_and_pages():
    found = findings(fails("OSError: No space left on device") | {"engine.name": "sglang"})
    assert "vllm" not in str(found).lower()


def test_every_row_has_a_link():
    assert all(str(row.link).count("https://") for row in KNOWN_ERRORS)


def test_a_finding_that_only_says_where_to_look_does_not_settle_the_failure():
    lead = findings(fails("KeyError: 1", file="vllm/lora/layers.py"))
    cause = findings(fails("OSError: Too many open files"))
    assert lead and not settles(list(lead.values())) and settles(list(cause.values()))


@pytest.mark.parametrize(
    ("facts", "lacks", "command"),
    [
        ({"origin": "import"}, "the command that was run", "-- YOUR COMMAND"),
        ({"origin": "import", "command.argv": ["a", "b c"]}, "all packages", "-- a 'b c'"),
        ({"origin": "import", "command.argv": ["a\nb"]}, "all packages", "-- YOUR COMMAND"),
        ({"origin": "import", "engine.name": "vllm"}, "the model", "-- YOUR COMMAND"),
        (
            {
                "origin": "import",
                "command.argv": ["python", "repro.py"],
                "files": [{"path": "repro.py", "member": "a", "why": "made from the log"}],
            },
            "all packages",
            "-- YOUR COMMAND",
        ),
        ({"command.argv": ["a"], "failure.kind": "hang"}, "stuck", "--stall 120 -- a"),
        (
            {"command.argv": ["a"], "command.became_ready": True},
            "requests",
            "--record-requests -- a",
        ),
    ],
)
def test_what_is_missing_comes_with_the_command_that_supplies_it(facts, lacks, command):
    found = missing(recorded(fails("KeyError: 1") | facts).snapshot)
    assert lacks in " ".join(found.facts) and found.command == f"envsnap capture {command}"


def test_a_server_in_a_container_can_be_attached_to():
    facts = {"origin": "import", "command.argv": ["vllm", "serve", "a"]}
    assert missing(recorded(facts).snapshot).otherwise is None
    found = missing(recorded(facts | {"m.box.container": {}}).snapshot)
    assert found.otherwise == "envsnap attach --container NAME"


def test_a_whole_capture_lacks_nothing():
    assert missing(recorded(fails("KeyError: 1") | {"command.argv": ["a"]}).snapshot) is None


def test_every_rule_is_tested_and_documented():
    page = (Path(__file__).parents[2] / "docs" / "findings.md").read_text()
    assert set(re.findall(r"(?m)^\| `([a-z0-9-]+)` \|", page)) == set(RULES)
    assert {case.id for case in CASES if case.silent_with} == set(RULES)


def test_every_known_cause_has_a_rule():
    known = """
        kv-cache-no-memory max-model-len-too-large gpu-out-of-memory transformers-mismatch
        architecture-unsupported torch-abi-mismatch shadowed-import no-gpu-visible
        dependency-conflict driver-too-old gpu-arch-unsupported shm-too-small
        tp-exceeds-visible-gpus gpu-memory-in-use cgroup-oom-kill p2p-hang wrong-network-interface
        fp16-overflow cuda-library-mismatch tp-heads-indivisible cuda-init-before-fork
        compiler-missing hub-unreachable port-in-use home-not-writable env-log-mismatch
        cpu-quota-throttled stale-compile-cache killed-during-startup fips-blocked-hash
        secret-in-report vllm-port-is-uri gpu-hardware-fault
    """
    assert set(known.split()) <= set(RULES)
