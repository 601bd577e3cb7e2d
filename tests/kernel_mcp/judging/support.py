"""Small tasks that claim a place in a published suite, and solutions in the suites' file forms."""

import json

from tests.kernel_mcp.support import copy_of_task

WORKLOADS = [{"uuid": f"w{n}", "axes": {"n": n}, "inputs": {"x": {"type": "random"}}} for n in (37, 128)]


def problem(suite, number, **edits):
    """The affine task as a KernelBench problem."""
    folder = copy_of_task(suite, f"level1_{number:03d}_Affine", **edits)
    table = f'suite = "kernelbench"\nname = "{number}_Affine.py"\nlevel = 1\nproblem = {number}\n'
    with (folder / "task.toml").open("a") as file:
        file.write(f"\n[benchmark]\n{table}")
    return folder


def definition(suite, name="affine_i32"):
    """The affine task as a FlashInfer definition, whose workloads are its two visible cases."""
    folder = copy_of_task(suite, name)
    with (folder / "task.toml").open("a") as file:
        file.write(f'\n[benchmark]\nsuite = "flashinfer"\nname = "{name}"\nworkloads = ["w37", "w128"]\n')
    (folder / "workloads.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in WORKLOADS))
    return folder


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def generation(run, number, source, sample=0):
    """A file under KernelBench's name. Its language is told from its text, so the simulator can run CUDA in it."""
    return write(run / f"level_1_problem_{number}_sample_{sample}_kernel.py", source)


def solution_fields(sources, name="mine", **spec):
    spec = {"language": "python", "entry_point": f"{next(iter(sources))}::run"} | spec
    listed = [{"path": path, "content": content} for path, content in sources.items()]
    return {"name": name, "definition": "affine_i32", "author": "carol", "spec": spec, "sources": listed}
