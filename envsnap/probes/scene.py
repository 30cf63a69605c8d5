"""What every probe is handed."""

from envsnap.model.record import Record
from envsnap.portable.facts.shipping import Facts
from envsnap.probes.tree import Tree


class Scene(Record, frozen=True):
    facts: Facts  # The answers of `portable.facts.survey`.
    tree: Tree
    process_tree: Tree  # Where the process's own /proc entry and its cgroups are.
    pid: int | None = None

    @property
    def env(self) -> dict[str, str]:
        return dict(self.facts.get("env", {}))

    @property
    def process(self) -> str:
        return f"/proc/{self.pid or 'self'}"

    def subject(self, name: str) -> Facts:
        """The answers on one subject. If there are none, "!" says why."""
        if isinstance(answers := self.facts.get(name), dict):
            return answers
        return {"!": self.facts.get(f"!{name}") or self.facts.get("!") or "it was not asked"}
