from envsnap.model.snapshot import Recording
from envsnap.replay.environment.catalog import Catalog
from envsnap.replay.environment.child import Caps
from envsnap.replay.environment.python import Wanted, choose_python, parse_python
from envsnap.replay.environment.recorded import select_recorded
from envsnap.replay.environment.selection import NEVER_INSTALLED, Lookup
from envsnap.replay.environment.spec import EnvironmentSpec
from envsnap.replay.environment.wheels import Target, glibc_minor
from envsnap.replay.options import ReplayOptions
from envsnap.replay.progress import Progress
from envsnap.replay.row import Row


def choose_environment(
    recording: Recording, options: ReplayOptions, progress: Progress, *, with_gpus: bool = False
) -> EnvironmentSpec:
    machine = (
        recording.snapshot.machines[options.node] if options.node else recording.snapshot.machine
    )
    catalog = Catalog(Caps())
    with progress.step("Looking up the packages"):
        python = choose_python(parse_python(machine.python.version) or Wanted(12, None), catalog)
        lookup = Lookup(
            catalog, Target(python.version, glibc_minor(machine.system.libc)), options.allow
        )
        selection = select_recorded(
            [p for p in machine.packages if p.name not in NEVER_INSTALLED], lookup
        )
    rows = (Row("python.version", machine.python.version, python.version), *selection.rows)
    return EnvironmentSpec(
        python.version, tuple(selection.pins.values()), rows=rows, python_from=python.source
    )
