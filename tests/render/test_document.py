import json

import pytest
from msgspec.structs import replace

from envsnap.failure.fingerprint import fingerprint
from envsnap.model.hardware import Gpu
from envsnap.model.machine import Machine
from envsnap.model.snapshot import Recording, Snapshot
from envsnap.render.document import document, failure_document
from tests.support.recordings import FAILURE, machine, recording

PROMISED = """command.argv command.exit_code system.os python.version torch.version engine.name
engine.version engine.model packages gpu.driver_version gpu.devices gpu.topology stacks"""


def at(shown, field):
    for part in field.split("."):
        shown = shown[part]
    return shown


def test_a_full_recording_has_every_key_and_lacks_nothing():
    shown = document(recording())
    assert shown == json.loads(json.dumps(shown))
    assert (shown["format_version"], shown["origin"], shown["unavailable"]) == (1, "capture", {})
    assert shown["command"]["env"] == {"NCCL_DEBUG": "WARN"}
    assert shown["gpu"]["topology"][0][:2] == ["X", "NV18"]
    assert shown["packages"][0].items() >= {"name": "numpy", "version": "2.2.6"}.items()
    assert shown["failure"]["fingerprint"] == fingerprint(FAILURE)
    finding = next(f for f in shown["findings"] if f["id"] == "gpu-out-of-memory")
    assert finding["evidence"] and finding["advice"]


@pytest.mark.parametrize("origin", ["capture", "attach", "import", "replay", "collect"])
def test_each_empty_key_is_there_with_a_reason(origin):
    shown = document(Recording(Snapshot(origin)))
    for field in PROMISED.split():
        assert at(shown, field) in (None, [])
        assert shown["unavailable"][field]
    assert shown["failure"] is None
    assert failure_document(None) is None


def test_exit_status_0_is_a_value():
    command = replace(recording().snapshot.command, exit_code=0)
    assert document(recording(command=command))["unavailable"] == {}


def test_a_probes_reason_reaches_the_fields_that_it_left_empty():
    blind = machine(gpu=Gpu(), unavailable={"gpu.devices": "NVML timed out"})
    reasons = document(recording(machines=(blind,)))["unavailable"]
    assert reasons == dict.fromkeys(
        ("gpu.devices", "gpu.driver_version", "gpu.topology"), "NVML timed out"
    )


def test_a_field_with_some_value_is_incomplete_and_not_unavailable():
    shown = document(recording(machines=(machine(unavailable={"packages": "only some"}),)))
    assert (shown["unavailable"], shown["incomplete"]) == ({}, {"packages": "only some"})


def test_several_machines_are_listed_and_the_first_is_at_the_top():
    shown = document(recording(machines=(machine(name="a"), Machine("b"))))
    assert [node["name"] for node in shown["machines"]] == ["a", "b"]
    assert shown["python"]["version"] == "3.12.9"
