import pytest

from tests.kernel_mcp.support import VISIBLE_ONLY, WRONG, copy_of_task, kernel

SCRIPTS = """
[agents.replay]
command = ["{python}", "{examples}/agents/replay.py", "{here}"]

[agents.tuner]
command = "{python} {examples}/agents/tuner.py"
"""


@pytest.fixture
def arena_file(tmp_path):
    """Two tasks with recorded attempts. On the second, the last leader fails its audit."""
    for name, sources in (
        ("one", [kernel(8, WRONG), kernel(32)]),
        ("two", [kernel(32), kernel(128, VISIBLE_ONLY)]),
    ):
        (folder := copy_of_task(tmp_path, name) / "attempts").mkdir()
        for number, source in enumerate(sources):
            (folder / f"{number}.cu").write_text(source)
        listed = (
            f'[[attempts]]\nfile = "{number}.cu"\nsummary = "attempt {number}"\n' for number in range(2)
        )
        (folder / "attempts.toml").write_text("".join(listed))

    def write(settings='tasks = ["one", "two"]\nrepeats = 2\nparallel = 2', agents=SCRIPTS):
        (tmp_path / "arena.toml").write_text(f"{settings}\n{agents}")
        return tmp_path / "arena.toml"

    return write
