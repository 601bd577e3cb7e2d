"""Takes GPT-2 and a Llama from `model scan`, through sessions with recorded attempts, to `model apply`."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.common import arguments, print_table
from harness.common.processes import python_command, python_environment
from kernel_mcp.catalog import EXAMPLES

MODELS = EXAMPLES / "models"
TARGETS = {"gpt2": 1.6, "llama": 1.3}
CONVOLUTIONAL = """import torch
from transformers import ResNetConfig, ResNetModel

def get_model():
    return ResNetModel(ResNetConfig()).to(torch.bfloat16)

def get_inputs():
    return (torch.randn(128, 3, 224, 224, dtype=torch.bfloat16),)
"""


def run(folder: Path, *command: str | Path) -> str:
    started = time.monotonic()
    done = subprocess.run(command, cwd=folder, env=python_environment(), stdout=subprocess.PIPE, text=True)
    print(
        f"{' '.join(map(str, command[-7:]))}: exit {done.returncode}, {time.monotonic() - started:.0f} s",
        flush=True,
    )
    return done.stdout


def model(folder: Path, *words: str | Path) -> Any:
    if not (printed := run(folder, *python_command("kernel_mcp"), "model", *words, "--json")).strip():
        raise SystemExit(f"`model {words[0]}` failed in {folder}.")
    return json.loads(printed)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("names", nargs="*", default=[*TARGETS, "short", "convolutional"])
    parser.add_argument("--no-compile", action="store_true")
    parser.add_argument("--keep", type=Path, help="a new folder for the tasks, the evidence and the packages")
    options = parser.parse_args()
    sources = {name: (MODELS / f"{name}.py").read_text() for name in TARGETS}
    sources |= {"short": sources["llama"].replace("(16, 1024)", "(1, 64)"), "convolutional": CONVOLUTIONAL}
    rows, device = [], ("--device", options.device)
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.names:
            (folder := (options.keep or Path(temporary)) / name).mkdir(parents=True)
            (folder / "model.py").write_text(sources[name])
            scan = model(folder, "scan", "model.py", "--out", "tasks", *device)
            print(f"{name} on {scan['device']}: {scan['inputs']}, host-bound: {scan['host_bound']}")
            print_table(
                ["piece", "share", "could save", "task"],
                (
                    [p["name"], f"{p['share']:.0%}", f"{p['saving']:.0%}", p["task"] or p["reason"]]
                    for p in scan["pieces"]
                ),
            )
            if name not in TARGETS:
                continue
            print(run(folder, sys.executable, MODELS / "play.py", "tasks"))
            proof = model(
                folder, "apply", "tasks", "--out", "fast", *device, *["--no-compile"] * options.no_compile
            )
            print(json.dumps(proof["pieces"], indent=1))
            for mode in ("eager", "compiled"):
                if times := proof[mode]:
                    gain = "{value:.2f} ({low:.2f} to {high:.2f})".format(**times["speedup"])
                    target = TARGETS[name] if mode == "eager" else ""
                    rows.append(
                        [name, mode, f"{times['before_ms']:.1f}", f"{times['after_ms']:.1f}", gain, target]
                    )
    print_table(["model", "mode", "original, ms", "patched, ms", "speed-up", "target"], rows)


if __name__ == "__main__":
    main()
