"""Lets jailed Python import `harness`, by loading the real package in this module's place.

Python finds a package by listing the folder above it. In a checkout that is the project, which the jail hides.
"""

import importlib.util
import sys
from pathlib import Path

if __name__ == "harness":
    spec = importlib.util.spec_from_file_location(__name__, Path(__file__).parents[2] / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules[__name__] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[__name__])
