"""Copies of tasks that are small enough for the simulator."""

import re
import shutil


def shrunk_copy(folder, parent, **scalars):
    """The task with these scalars changed in every performance case."""

    def shrink(match):
        text = match.group()
        for name, value in scalars.items():
            text, count = re.subn(rf"\b{name} = [\d_]+", f"{name} = {value}", text)
            assert count == 1, f"a performance case of {folder.name} has no {name}"
        return text

    copy = shutil.copytree(folder, parent / folder.name)
    text = (copy / "task.toml").read_text()
    (copy / "task.toml").write_text(re.sub(r'purpose = "performance"\nscalars = .*', shrink, text))
    return copy
