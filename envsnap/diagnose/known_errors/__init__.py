"""The findings that need only the root cause's words and place. Add a row to add one.

The first row that fits is the finding, so specific rows stand before general ones. Two rows may
share an id.
"""

from envsnap.diagnose.known_errors import (
    host,
    installing,
    kernels,
    model_files,
    requests,
    settings,
    workers,
)

KNOWN_ERRORS = (
    *installing.ROWS,
    *host.ROWS,
    *model_files.ROWS,
    *requests.ROWS,
    *settings.ROWS,
    *kernels.ROWS,
    *workers.ROWS,
    *kernels.ANY_OTHER_CALL,
)
