"""From a candidate's text to an artifact, and from an artifact and a case to a plan.

Importing this package loads neither NumPy nor CUDA. Constructing a `Compiler` loads NVRTC.
"""

from harness.compile.compiler import Compiler
from harness.compile.directives import DIRECTIVE_HELP
from harness.compile.planner import plan_launches
from harness.compile.source import MAX_SOURCE_BYTES, clean_source
from harness.compile.toolchain import Toolchain, target_arch

__all__ = [
    "DIRECTIVE_HELP",
    "MAX_SOURCE_BYTES",
    "Compiler",
    "Toolchain",
    "clean_source",
    "plan_launches",
    "target_arch",
]
