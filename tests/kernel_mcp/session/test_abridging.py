import json

WEIGHTS = [f"w{number}" for number in range(1022)]
HEAD = (
    f"__global__ void k(const float* x, {', '.join(f'const float* {w}' for w in WEIGHTS)}, float* y, int n)"
)
TASK = f"""description = "y = x + w1021"
signature = "{HEAD}"
reference = "reference.py"
initial = "initial.cu"
[[cases]]
purpose = "performance"
scalars = {{ n = 32 }}
[buffers]
x = {{ shape = ["n"], values = "normal(0, 1)" }}
y = {{ shape = ["n"], direction = "output", atol = 1e-5 }}
"""
KERNEL = """// @launch k<<<1, n>>>(x, w1021, y)
__global__ void k(const float* x, const float* w, float* y) { y[threadIdx.x] = x[threadIdx.x] + *w; }
"""


def test_a_task_of_1024_tensors_has_a_short_brief_and_a_whole_one_and_is_judged(serve, tmp_path):
    statics = (f'{name} = {{ shape = [1], values = "uniform(1, 2)", static = true }}\n' for name in WEIGHTS)
    (tmp_path / "task.toml").write_text(TASK + "".join(statics))
    (tmp_path / "reference.py").write_text("def reference(x, w1021): return x + w1021")
    (tmp_path / "initial.cu").write_text(KERNEL)
    agent = serve(tasks={"many": tmp_path})
    brief = agent.start()
    assert not {"shortened", "cut"} & brief.keys()
    assert list(brief["buffers"]) == ["x", *WEIGHTS[:4], "y"]
    assert brief["signature"].endswith("const float* w3, ..., float* y, int n)")
    assert brief["more_buffers"].startswith("1018 more static inputs")
    whole = json.loads(agent.read("brief").text)
    assert (len(whole["buffers"]), whole["signature"]) == (1024, HEAD)
    wrong = agent.call("compile", source=KERNEL.replace("w1021", "w1020"))["candidate"]
    assert agent.call("validate", candidate=wrong)["status"] == "wrong_result"
