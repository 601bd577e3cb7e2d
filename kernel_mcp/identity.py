"""Whom a call comes from. The operator says so, by a flag or a token; a client never does."""

import re
from dataclasses import dataclass

from kernel_mcp.errors import Refusal


@dataclass(frozen=True)
class Identity:
    agent: str
    task: str | None = None
    trial: int | None = None
    """It confines the agent to one repeat, so that they cannot learn from each other."""

    def owns(self, agent: str, task: str, trial: int) -> bool:
        return agent == self.agent and self.task in (None, task) and self.trial in (None, trial)


def check_agent(agent: str) -> None:
    if not re.fullmatch(r"\w[\w.@+ -]{0,63}", agent):
        raise Refusal(f"{agent!r} cannot be an agent's name. Use up to 64 letters, digits, spaces and .@+_-")
