"""Jobs for testing the supervisor. A worker imports them from here."""

import os
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from harness.common.activity import announcing, concerning
from harness.model.errors import MachineError, TaskError
from harness.model.frozen import Frozen


class Answer(Frozen):
    pid: int


def keep_heartbeat(heartbeat):
    return heartbeat


def fail_to_start(heartbeat):
    raise MachineError("no driver")


@dataclass
class Act:
    what: str = ""
    file: Path | None = None

    def run(self, heartbeat):
        if self.what == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.what == "hang":
            heartbeat(0.01)
            time.sleep(60)
        elif self.what == "refuse":
            raise TaskError("a broken task")
        elif self.what == "bug":
            raise KeyError("the holdout is 777")
        elif self.what == "linger":
            child = subprocess.Popen(["sleep", "60"])
            self.file.write_text(f"{os.getpid()} {child.pid}\n")
            time.sleep(60)
        print("noise")
        return Answer(pid=os.getpid())


@dataclass
class InTaskCode:
    act: Act
    fields: dict

    def run(self, heartbeat):
        with concerning(**self.fields), announcing("reference.py, in f()"):
            return self.act.run(heartbeat)


class Other(Act):
    """The same job, of another class."""


class First(Act):
    has_sequel = True
