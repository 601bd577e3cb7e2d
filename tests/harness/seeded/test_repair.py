import pytest

from harness.check.reference import Reference
from harness.jobs.evaluate import Evaluate
from harness.model.errors import TaskError
from tests.harness.seeded.support import calibrate, kernel, write_task

EXCUSING = "atol = 1e-4, rtol = 1e-4, max_mismatches = 1, max_error = 0.5"
SUM = "double s = 0; for (int j = 0; j < n; ++j) s += x[j];"


@pytest.fixture
def lock(referee, worker, tmp_path):
    def locked(*arguments, **options):
        found, context = calibrate(referee, worker, write_task(tmp_path / "task", *arguments, **options))

        def status(body):
            artifact = referee.compile(context.task, kernel(body)).artifact
            return Evaluate(context, artifact, "validate", None, 1e9).run(worker).status

        return found, context.task, status

    return locked


def test_a_fair_task_is_left_as_it_is(lock):
    found, task, status = lock()
    assert (found.repairs, task.repairs) == (None, None)
    assert (status("y[i] = w[1] + x[i] * w[0];"), status("y[i] = w[1];")) == ("ok", "wrong_result")


def test_tiny_answers_get_a_tolerance_of_their_own_size(lock):
    found, task, status = lock("x * 1e-6", "y[i] = x[i] * 1e-6f;")
    (case,), (note,) = task.cases, task.repairs.notes
    assert (4e-11 <= case.buffers[2].atol <= 7e-11, case.buffers[2].rtol) == (True, 1e-4)
    assert case.values["x"].rescale is None
    assert note.startswith("Case 0 was repaired, because an all-zero output would pass for y. Now y has atol")
    assert note in found.warnings
    assert (status("y[i] = x[i] / 1e6f;"), status("y[i] = 0;")) == ("ok", "wrong_result")


def test_a_relu_of_positive_values_gets_signed_ones(lock):
    _, task, status = lock("x.relu_()", "y[i] = fmaxf(x[i], 0);")
    assert str(task.cases[0].values["x"]) == "uniform(0, 1), centred on 0 and multiplied by 8"
    assert task.cases[0].values["w"].rescale is None
    assert "a copy of x would pass for y" in task.repairs.notes[0]
    assert (status("y[i] = x[i] > 0 ? x[i] : 0;"), status("y[i] = x[i];")) == ("ok", "wrong_result")


def test_a_cap_on_errors_holds_inside_the_tolerance(lock):
    _, _, status = lock(tolerance="atol = 1e-4, rtol = 0.01, max_error = 1e-3")
    right = "w[0] * x[i] + w[1]"
    assert (status(f"y[i] = {right};"), status(f"y[i] = ({right}) * 1.009f;")) == ("ok", "wrong_result")


def test_a_repaired_tolerance_drops_its_cap_and_still_excuses_no_nan(lock):
    _, task, status = lock("x * 1e-6", "y[i] = x[i] * 1e-6f;", tolerance=EXCUSING)
    assert task.cases[0].buffers[2].max_error == 1e300
    assert [status(f"y[i] = i ? x[i] / 1e6f : {first};") for first in ("9", 'nanf("")')] == [
        "ok",
        "wrong_result",
    ]


def test_a_mean_that_hardly_moves_gets_values_that_half_the_input_cannot_stand_for(lock):
    # Many rows, as draws are random: one row's answers for two draws would now and then be alike.
    squares = "float s = 0; for (int j = i; j < n; j += {0} * m) s += {0} * x[j] * x[j]; y[i] = logf(s) + 50;"
    options = {"n": 64 * 2048, "m": 64, "tolerance": "atol = 1e-4, rtol = 3e-3"}
    _, task, status = lock("(x * x).view(-1, 64).sum(0).log() + 50", squares.format(1), **options)
    assert task.cases[0].values["x"].rescale.spread > 0
    assert (status(squares.format(1)), status(squares.format(2))) == ("ok", "wrong_result")


def test_a_baseline_whose_rounding_passes_the_tolerance_gets_room(lock):
    body = "volatile float large = x[i] + 8192; y[i] = large - 8192;"
    _, task, status = lock("x + 0 * w[0] + 0.25", body.replace("- 8192", "- 8191.75f"))
    assert 1e-3 <= task.cases[0].buffers[2].atol <= 2e-3
    assert "the baseline's own error in y is" in task.repairs.notes[0]
    assert status("y[i] = x[i] + 0.26f;") == "wrong_result"


def test_a_slightly_random_reference_is_named_and_gets_no_room(lock):
    with pytest.raises(TaskError, match=r"two different answers for y .* no random numbers"):
        lock("w[0] * x + w[1] + 3e-3 * torch.rand_like(x)")


def test_a_wrong_baseline_gets_no_room(lock):
    with pytest.raises(TaskError, match=r"initial\.cu is outside the tolerance of y in 64 of 64"):
        lock(body="y[i] = 1.2f * (w[0] * x[i] + w[1]);")


def test_a_published_problem_that_magnifies_rounding_is_refused_as_such(referee, worker, tmp_path):
    folder = write_task(tmp_path, "torch.sin(x * 1234567.0)", "y[i] = sinf(x[i] * 1234567.0f);")
    with (folder / "task.toml").open("a") as file:
        file.write('\n[benchmark]\nsuite = "kernelbench"\nname = "1_Sine.py"\n')
    with pytest.raises(TaskError, match=r"outside the tolerance of y.* the problem magnifies rounding"):
        calibrate(referee, worker, folder)


@pytest.mark.parametrize(
    ("answer", "body", "cause"),
    [
        ("x - x", "y[i] = 0;", "y is 0 whatever the inputs"),
        ("x + 0", "y[i] = x[i];", "y hardly differs from that input"),
        ("w[0] + x.sin() * 1e-9", "y[i] = w[0];", r"y reaches [\d.]+ and moves by"),
    ],
)
def test_a_task_that_no_scale_repairs_is_refused_with_the_cause(lock, answer, body, cause):
    with pytest.raises(TaskError, match=f"win by doing nothing. Neither rescaled inputs .* that: {cause}"):
        lock(answer, body)


def test_without_the_key_an_unfair_task_is_refused(lock):
    with pytest.raises(TaskError, match=r"a copy of x would pass for y.*Tighten atol"):
        lock("x.relu()", "y[i] = fmaxf(x[i], 0);", repair="false")


def test_a_reference_that_fails_in_float64_runs_in_its_own_types(lock):
    _, task, status = lock("torch.eye(64, device=x.device) @ x * w[0] + w[1]", repair="false")
    assert task.cases[0].in_own_types
    assert task.repairs.notes == (
        "In case 0 the reference runs in the buffers' own types, as it fails in float64.",
    )
    assert status("y[i] = w[1] + x[i] * w[0];") == "ok"


def test_a_reference_that_runs_out_of_memory_is_offered_a_smaller_size(lock):
    more = "def fail():\n    raise torch.OutOfMemoryError('out of memory')"
    with pytest.raises(TaskError, match=r"runs out of memory beside .* With n = 2048 they take"):
        lock("fail()", more=more, n=4096)


def test_a_holdout_on_which_the_reference_asserts_is_left_out(lock):
    more = "def checked(x):\n    torch._assert_async((x >= 0).all())\n    return x"
    _, task, status = lock("w[0] * checked(x) + w[1]", more=more, holdout="normal(0, 1)")
    assert task.holdout_cases == ()
    assert status("y[i] = w[1] + x[i] * w[0];") == "ok"


def test_a_holdouts_tolerance_follows_its_answers_and_no_note_gives_it_away(lock):
    _, task, _ = lock(holdout="uniform(7000, 7001)")
    assert task.holdout_cases[0].buffers[2].atol >= 0.7
    assert [note for note in task.repairs.notes if "hidden cases' tolerances" not in note] == []


def test_a_holdout_that_the_baseline_fails_is_left_out(lock):
    found, task, _ = lock(body="y[i] = w[0] * fabsf(x[i]) + w[1];", holdout="normal(0, 1)")
    assert task.holdout_cases == ()
    assert any("Holdout case 1 is left out" in warning for warning in found.warnings)


@pytest.mark.parametrize(("factor", "runs"), [(1.0, 1), (1e-9, 2)])
def test_the_baseline_is_measured_again_only_for_a_changed_tolerance(lock, monkeypatch, factor, runs):
    answer, keys = Reference.baseline_answer, []

    def counted(self, baseline, case, values):
        keys.append(values.key)
        return answer(self, baseline, case, values)

    monkeypatch.setattr(Reference, "baseline_answer", counted)
    found, task, _ = lock(f"x / 3 * {factor}", f"y[i] = x[i] * 0.33333f * {factor}f;")
    assert 0 < found.tolerance_used < 0.5
    assert (task.cases[0].buffers[-1].atol < 1e-4) == (runs == 2)
    assert keys.count(keys[-1]) == runs
