"""Running a program on every node of a Ray cluster. It needs the cluster's own Python and Ray."""

from __future__ import annotations

from typing import Any


def on_every_node(address: str, own_ip: str, program: str, seconds: float) -> list[dict[str, Any]]:
    """Each node, with an `output` or a `problem`. Given an address, Ray starts no cluster."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # Nested, so that Ray sends its code and not its name: the nodes have no envsnap.
    def survey(source: str) -> str:
        import os
        import subprocess
        import sys

        # A task's variables are Ray's doing: one that asks for no GPU may be shown none.
        env = dict(os.environ)
        with open(f"/proc/{os.getppid()}/comm") as name:
            if name.read().strip() == "raylet":
                with open(f"/proc/{os.getppid()}/environ", "rb") as file:
                    entries = [
                        entry.partition("=") for entry in os.fsdecode(file.read()).split("\0")
                    ]
                env = {key: value for key, _, value in entries if key}
        command = [sys.executable, "-I", "-S", "-"]
        done = subprocess.run(
            command, input=source.encode(), stdout=subprocess.PIPE, env=env, timeout=seconds
        )
        return done.stdout.decode(errors="replace")

    # Without an address of its own, Ray looks for one by a route to the internet.
    ray.init(address=address, _node_ip_address=own_ip, log_to_driver=False, logging_level="ERROR")
    try:
        own = ray.get_runtime_context().get_node_id()
        task = ray.remote(num_cpus=0, max_retries=0)(survey)
        nodes = ray.nodes()
        alive = {node["NodeManagerAddress"] for node in nodes if node["Alive"]}
        started = {
            node["NodeID"]: task.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            ).remote(program)
            for node in nodes
            if node["Alive"]
        }
        ray.wait(list(started.values()), num_returns=len(started), timeout=seconds)
        return [
            {
                "address": node["NodeManagerAddress"],
                "host": node["NodeManagerHostname"],
                "own": node["NodeID"] == own,
                **_answer(ray, started.get(node["NodeID"])),
            }
            for node in nodes
            if node["Alive"] or node["NodeManagerAddress"] not in alive
        ]
    finally:
        ray.shutdown()


def _answer(ray: Any, task: object) -> dict[str, str]:
    if task is None:
        return {"problem": "Ray lists this node as dead"}
    try:
        return {"output": ray.get(task, timeout=1)}
    except Exception as error:
        last_line = str(error).strip().rpartition("\n")[2]
        return {"problem": f"{type(error).__name__}: {last_line}"[:300]}
