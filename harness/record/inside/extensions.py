"""Keeps a candidate's PyTorch extensions from one jail to the next, and their builds away from the GPU."""

import hashlib
import importlib
import json
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.record.inside.entry import ARCH_VARIABLE, BUILT, WANTED
from harness.record.inside.lean_headers import RECIPE, build_leanly, texts_within

_FAILURE_CHARACTERS = 100_000
_NATIVE = re.compile(r"(\s--?(?:arch|gpu-architecture)[= ])native\b")


def keep_builds(may_put_off: bool, awaited: str | None) -> None:
    """Have PyTorch take an extension from `BUILT` if it is there, and else put it there once it is built.

    A failure is kept too. Code that catches one would otherwise build again in each jail.

    With `may_put_off`, the process ends in place of building, and leaves `WANTED` for `build_wanted`. `awaited` is
    what the last jail wanted. Until that is asked for again, nothing is put off: a recipe that differs each time, as
    one with a random name does, would never be found.
    """
    extensions: Any = importlib.import_module("torch.utils.cpp_extension")
    run_ninja, home = extensions._run_ninja_build, Path.cwd()

    def build(build_directory: str, verbose: bool, error_prefix: str) -> None:
        nonlocal awaited
        folder = Path(build_directory).resolve()
        kept = home / BUILT / f"{_digest(home, folder)}.so"
        if awaited == kept.stem:
            awaited = None
        if (failure := kept.with_suffix(".failed")).exists():
            raise RuntimeError(failure.read_text())
        if kept.exists():
            if not _product(folder).exists():
                shutil.copyfile(kept, _product(folder))
        elif may_put_off and not awaited:
            (home / WANTED).write_text(json.dumps([str(folder), str(kept), error_prefix, {**os.environ}]))
            os._exit(0)  # The candidate might catch an exception.
        else:
            _build(run_ninja, folder, kept, error_prefix)

    extensions._run_ninja_build = build


def build_wanted() -> None:
    """Build the extension that an earlier process in this folder put off."""
    folder, kept, error_prefix, environment = json.loads(Path(WANTED).read_text())
    extensions: Any = importlib.import_module("torch.utils.cpp_extension")
    os.environ.update(environment)
    _build(extensions._run_ninja_build, Path(folder), Path(kept), error_prefix)


def _digest(home: Path, folder: Path) -> str:
    """Return a name for a build, the same in any jail. Code may write its sources anew for each size."""
    texts = [(folder / RECIPE).read_text(), *texts_within(home, folder)]
    return hashlib.sha256(repr([text.replace(str(home), "") for text in texts]).encode()).hexdigest()[:32]


def _product(folder: Path) -> Path:
    return folder / (folder / RECIPE).read_text().split("\ndefault ")[1].strip()


def _build(run_ninja: Callable[..., object], folder: Path, kept: Path, error_prefix: str) -> None:
    headers = Path(importlib.import_module("torch.utils.cpp_extension").include_paths()[0])
    recipe = folder / RECIPE  # nvcc finds no GPU here, and would take its oldest architecture for `native`.
    recipe.write_text(_NATIVE.sub(rf"\g<1>{os.environ[ARCH_VARIABLE]}", recipe.read_text()))
    try:
        build_leanly(folder, _product(folder), headers, lambda: run_ninja(str(folder), False, error_prefix))
    except RuntimeError as error:
        kept.with_suffix(".failed").write_text(str(error)[:_FAILURE_CHARACTERS], errors="replace")
        raise
    shutil.copyfile(_product(folder), kept)
