"""What `doctor` reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One reason why jobs wait, and what cures it. Commands in `fix` stand between backticks.

    `kind` is one word, such as `stuck`; the troubleshooting page lists them. `task` is a handle,
    or `None` when the finding is not about one task.
    """

    kind: str
    problem: str
    fix: str
    task: str | None = None

    @property
    def is_advice(self) -> bool:
        """Whether it is only a warning: no job waits because of it."""
        return self.kind == "shared-file"
