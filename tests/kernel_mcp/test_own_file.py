"""From a file in a user's repository, with structs, blocks and complex numbers, to a patch and a gate on that file."""

import contextlib
import subprocess
import tomllib
from pathlib import Path

from harness.referee import Referee
from tests.kernel_mcp.support import command, report

HEADER = """#include <cuComplex.h>
#include <cstdio>
struct Block { float scale; signed char q[4]; };
struct Params { int n; float gain; const float* bias; };
__device__ inline float sum(Block b) { return b.scale * (b.q[0] + b.q[1] + b.q[2] + b.q[3]); }
inline void complain() { std::puts("no"); }
"""
SOURCE = """// \xa9 Someone, in Windows-1252
#include <cublas_v2.h>
#include "../common/types.cuh"
#define STEP 1

__global__ void other(float* y) { y[STEP] = 0; }

// Turns and scales.
__global__ void turn(Params p, cuFloatComplex by, const void* w, const cuFloatComplex* z, cuFloatComplex* y) {
    for (int i = threadIdx.x; i < p.n; i += STEP) {
        float size = p.gain * sum(((const Block*)w)[i]) / 128 + p.bias[i];
        y[i] = cuCmulf(by, make_cuFloatComplex(size * z[i].x, size * z[i].y));
    }
}

int main() { complain(); }
"""
OPTIONS = (
    *("--kernel", "turn", "--launch", "<<<1, 1>>>", "--type", "w=Block", "--range", "p.n=1..40"),
    *("--case", "p.n=32,p.gain=0.5,by.x=0.6,by.y=0.8"),
)


def test_a_users_file_becomes_a_task_gets_its_winner_back_and_is_gated(serve, manager, tmp_path, monkeypatch):
    monkeypatch.setattr(Referee, "temporary", lambda *_, **__: contextlib.nullcontext(manager.referee))
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    file, header = tmp_path / "src/turn.cu", tmp_path / "common/types.cuh"
    for path, text in ((file, SOURCE), (header, HEADER)):
        path.parent.mkdir()
        path.write_text(text, encoding="cp1252", newline="\r\n")
    monkeypatch.chdir(file.parent)
    command("init", "turn.cu", *OPTIONS, "--out", "turn", "--device", "sim")
    made = tomllib.loads(Path("turn/task.toml").read_text())
    assert made["origin"] == {"file": "src/turn.cu", "kernel": "turn", "launch": ["<<<1, 1>>>"]}
    hidden = [case for case in made["cases"] if case["purpose"] == "holdout"]
    for name in ("p_n", "p_gain", "by_x", "by_y"):
        assert len({case["scalars"][name] for case in hidden}) > 2
    for name in ("z", "p_bias", "w"):
        assert len({case.get("values", {}).get(name) for case in hidden}) > 2

    agent = serve(tasks={"turn": file.parent / "turn"})
    assert agent.start()["kernels"] == [{"kernel": "turn", "line": 9}]
    changes = {"STEP 1": "STEP 32", "<<<1, 1>>>": "<<<1, STEP>>>", "/ 128": "* (1.f / 128)"}
    edits = [{"old": old, "new": new} for old, new in changes.items()]
    assert agent.call("submit", candidate=agent.call("compile", base="c0", edits=edits)["candidate"])[
        "is_best"
    ]
    assert agent.call("finish")["audit"]["status"] == "passed"
    command("export", agent.folder, "--out", "exported")
    assert (
        "def launch(p_n=None, p_gain=None, p_bias=None, by_x=None"
        in Path("exported/turn_kernel.py").read_text()
    )

    command("gate", "keygen", "key")
    command("gate", "approve", agent.folder, "--key", "key")
    check = ("gate", "check", "turn.pack", file, "--public-key", "key.pub", "--device", "sim")
    assert report(*check, exit_code=1)["status"] == "slower"
    patch = report("report", agent.folder)["patch"]
    assert "The launch has changed" in patch["steps"][0]
    assert "Check other:" in patch["steps"][1]
    assert "p_n from 1 to 40" in patch["steps"][2]
    assert "+#define STEP 32" in (agent.folder / "report.html").read_text()
    command("verify", agent.folder)
    subprocess.run(["git", "apply", patch["path"]], check=True, cwd=tmp_path, capture_output=True)
    wanted = SOURCE.replace("STEP 1", "STEP 32").replace("/ 128", "* (1.f / 128)")
    wanted += "\n// @launch turn<<<1, STEP>>>(p, by, w, z, y)\n"
    assert file.read_bytes() == wanted.replace("\n", "\r\n").encode("cp1252")
    assert "own host code's launch is not tested" in report(*check)["warnings"][0]
    assert "has the winner already" in command("report", agent.folder).output
    assert not Path(patch["path"]).exists()
    header.write_text(HEADER.replace("+ b.q[3]", ""))
    assert report(*check, exit_code=1)["status"] == "wrong_result"
