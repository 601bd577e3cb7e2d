"""Both exports pass structs and moved pointers exactly as the referee's planner does."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.backends.choice import open_simulator
from harness.compile.compiler import Compiler
from harness.launch.planner import plan_launches
from harness.model.plan import argument_bytes
from harness.task import load_task
from kernel_mcp.export.files import export_files
from tests.kernel_mcp.export.support import (
    array,
    build_fake_driver,
    import_launch,
    needs_compilers,
    run_launcher,
)

pytestmark = needs_compilers
ADDRESSES = {name: number << 32 for number, name in enumerate(("p_bias", "blocks", "v", "z", "y"), 1)}
UNREACHED = "// @launch one_row<<<1, 32>>>(p, blocks, v, z, y, 5) if p.size.x == 3\n"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder, task = (
        tmp_path_factory.mktemp("export"),
        load_task(Path(__file__).parents[2] / "harness/typed_task"),
    )
    artifact = (
        Compiler()
        .compile(task.initial_source + UNREACHED, arch="sm_90a", include_dirs=task.include_dirs)
        .artifact
    )
    for name, content in export_files("k", task, [artifact], []).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    case, kernel = task.cases[0], artifact.kernels["one_row"]
    plan = plan_launches(artifact, case.scalars, case.buffers, open_simulator().info, task.signature)
    return SimpleNamespace(
        folder=folder,
        includes=build_fake_driver(folder),
        case=case,
        environment={kernel.symbol: " ".join(str(each.size) for each in kernel.parameters)},
        expected=[
            [argument_bytes(each, ADDRESSES.get).hex() for each in launch.args] for launch in plan.launches
        ],
    )


def arguments_in(printed):
    return [line.partition(":")[2].split() for line in printed.splitlines()]


def call_module(exported, n):
    arrays = {
        "p_bias": array(ADDRESSES["p_bias"], "<f4", 2, n),
        "blocks": array(ADDRESSES["blocks"], "|u1", 2, n, 6),
        "v": array(ADDRESSES["v"], "<f4", 2, n, 4),
        "z": array(ADDRESSES["z"], "<c8", 2, n),
        "y": array(ADDRESSES["y"], "<f4", 2, n, 2),
    }
    launch = import_launch(exported.folder / "k_kernel.py", exported.folder / "fake.so")
    launch(**arrays, **exported.case.scalars | {"p_size_x": None})


def test_the_module_queues_the_same_bytes(exported, monkeypatch, capfd):
    monkeypatch.setenv(*next(iter(exported.environment.items())))
    call_module(exported, 70)
    assert arguments_in(capfd.readouterr().out) == exported.expected


def test_a_launch_that_the_referee_would_refuse_is_refused_when_it_is_reached(exported, capfd):
    with pytest.raises(ValueError, match="cannot launch these sizes"):
        call_module(exported, 3)
    assert capfd.readouterr().out == ""


def test_the_launcher_queues_the_same_bytes(exported):
    pointers = ", ".join(f"(void*){ADDRESSES[name]}ull" for name in ("blocks", "v", "z", "y"))
    call = f"launch_k(1, 0.75, (float*){ADDRESSES['p_bias']}ull, 70, 2, 0.5f, 3, {pointers})"
    printed = run_launcher(exported.folder, exported.includes, f"return {call};", exported.environment)
    assert arguments_in(printed) == exported.expected
