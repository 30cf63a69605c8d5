"""Why an environment could not be built. A search skips a version for one, and stops for others."""

from envsnap.replay.errors import CannotRun


class NotInstallable(CannotRun):
    """These versions will not install, however often it is tried."""


class IndexDown(CannotRun):
    """An index gave no usable answer, which says nothing about the version that was asked for."""

    def __init__(self, what: str) -> None:
        super().__init__(what, "Check the network, and your index and proxy settings; then retry.")
