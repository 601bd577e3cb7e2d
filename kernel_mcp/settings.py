"""What the operator chose when starting a server."""

from dataclasses import dataclass, field
from pathlib import Path

from budgets.limits import DEFAULTS, Limits

DEFAULT_AGENT = "local"
DATABASE_NAME = "kernel-mcp.db"


@dataclass(frozen=True)
class Settings:
    results: Path
    tasks: dict[str, Path] = field(default_factory=dict)
    """Folders by task name."""
    device: str = "auto"
    agent: str = DEFAULT_AGENT
    limits: Limits = field(default_factory=lambda: DEFAULTS)
    artifacts: Path | None = None
    """The operator's, from `precompile`."""
    pending_after_s: float = 40.0
    """Under the 45 s that the tools promise, and well under the 60 s at which some clients give up."""

    @property
    def has_results(self) -> bool:
        return (self.results / DATABASE_NAME).is_file()
