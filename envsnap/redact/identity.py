"""Who and where the reporter is."""

import contextlib
import os
import pwd

from envsnap.model.record import Record


class Identity(Record, frozen=True):
    user: str | None = None
    host: str | None = None
    home: str | None = None
    home_aliases: tuple[str, ...] = ()  # The same folder, with its links followed.
    other_users: tuple[str, ...] = ()  # As behind sudo.
    other_hosts: tuple[str, ...] = ()

    @classmethod
    def of_this_machine(cls) -> "Identity":
        """Asks no name server: capture makes no network request."""
        users = [os.environ.get(name, "") for name in ("USER", "LOGNAME", "SUDO_USER")]
        home = os.environ.get("HOME", "")
        with contextlib.suppress(KeyError):
            account = pwd.getpwuid(os.getuid())
            users.append(account.pw_name)
            home = home or account.pw_dir
        user, *other_users = list(dict.fromkeys(filter(None, users))) or [""]
        hosts = (os.environ.get(name, "") for name in ("HOSTNAME", "SLURM_SUBMIT_HOST"))
        return cls(
            user=user or None,
            host=os.uname().nodename,
            home=home or None,
            home_aliases=(os.path.realpath(home),) if home else (),
            other_users=tuple(other_users),
            other_hosts=tuple(filter(None, hosts)),
        )
