"""py-rattler, in a process of its own: its downloads cannot be interrupted from within.

Reads one JSON request from standard input, and prints the answer.
"""

import asyncio
import inspect
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler


async def _builds(request: dict[str, Any], gateway: rattler.Gateway) -> list[list[str]]:
    found = await gateway.query(
        [request["channel"]], request["platforms"], request["names"], recursive=False
    )
    return [[r.name.normalized, str(r.version), str(r.build)] for records in found for r in records]


async def _install(request: dict[str, Any], gateway: rattler.Gateway) -> None:
    if request["exact"]:
        found = await gateway.query(
            [request["channel"]], request["platforms"], request["specs"], recursive=False
        )
        records = list({r.name.normalized: r for listed in found for r in listed}.values())
    else:
        records = await rattler.solve(
            [request["channel"]],
            request["specs"],
            gateway=gateway,
            virtual_packages=rattler.VirtualPackage.detect(),
        )
    relocated: dict[str, Any] = {}
    if "alternative_target_prefix" in inspect.signature(rattler.install).parameters:
        relocated["alternative_target_prefix"] = request["final_prefix"]
    await rattler.install(
        records,
        request["prefix"],
        cache_dir=Path(request["store"], "packages"),
        execute_link_scripts=False,
        show_progress=False,
        **relocated,
    )


def main() -> None:
    request = json.load(sys.stdin)
    gateway = rattler.Gateway(cache_dir=Path(request["store"], "repodata"))
    status = 0
    try:
        job = _install(request, gateway) if "prefix" in request else _builds(request, gateway)
        print(json.dumps(asyncio.run(job)), flush=True)
    except Exception as error:
        print(f"error: {type(error).__name__}: {error}", file=sys.stderr, flush=True)
        status = 1
    os._exit(status)  # Rattler's threads can crash an interpreter that is shutting down.


if __name__ == "__main__":
    main()
