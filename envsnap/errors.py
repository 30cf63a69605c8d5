"""The root of every error that envsnap explains. Code raises; only the command line prints."""


class EnvsnapError(Exception):
    """`what` names the cause, and `advice` says what to do about it."""

    exit_code = 2

    def __init__(self, what: str, advice: str = "") -> None:
        super().__init__(what)
        self.what = what
        self.advice = advice
