"""Whether a container was killed for lack of memory. podman on cgroup v1 always says no."""

from typing import Literal

from envsnap.capture.attach.client import Client, Refused
from envsnap.capture.attach.inspected import Inspected
from envsnap.portable.facts.children import run

SIGKILL_STATUS = 137


def oom_killed(client: Client, container: Inspected) -> Literal["yes", "probably", "no"]:
    box, identifier = container.box, container.id
    if box.container and box.container.oom_killed:
        return "yes"
    if not container.exit_code or identifier is None:
        return "no"
    kernel_log = run(["dmesg"], 10).output
    if any(identifier.encode() in line for line in kernel_log.split(b"\n") if b"oom" in line):
        return "yes"
    limited = box.cgroup is not None and box.cgroup.memory_limit_bytes is not None
    if kernel_log or not limited or container.exit_code != SIGKILL_STATUS:
        return "no"
    return "no" if _was_told_to_end(client, identifier) else "probably"


def _was_told_to_end(client: Client, identifier: str) -> bool:
    until = "--stream=false" if client.name == "podman" else "--until=0s"
    question = ("--since=8760h", until, f"--filter=container={identifier}", "--format={{.Status}}")
    try:
        last_run = client.output("events", *question).rpartition(b"start\n")[2]
    except Refused:
        return False
    return bool({b"kill", b"stop"} & set(last_run.split()))
