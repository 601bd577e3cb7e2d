"""What `kernel-mcp export` says of a winner with host code."""

import dataclasses

import pytest

from kernel_mcp.evidence.winner import Winner
from kernel_mcp.export import model_files
from tests.kernel_mcp.support import command, report

CUDA = "void launch(const int* x, int* y, int n) {}\n"
PYTHON = "import torch\nraise SystemExit('The export ran it.')\n"


@pytest.fixture
def wins(monkeypatch):
    """Puts another source in the place of the winner's."""
    read = Winner.of

    def replace(source):
        def of(*arguments):
            winner = read(*arguments)
            return dataclasses.replace(
                winner, candidate=winner.candidate.model_copy(update={"source": source})
            )

        monkeypatch.setattr(Winner, "of", of)

    return replace


def test_a_cuda_winner_comes_with_its_build_command_for_each_architecture(run, wins, tmp_path):
    wins(CUDA)
    made = report("export", run, "--out", tmp_path / "a", "--arch", "sm_80")
    assert (made["language"], (tmp_path / "a/source/candidate.cu").read_text()) == ("cuda", CUDA)
    assert "-gencode=arch=compute_80,code=sm_80" in made["build_command"]
    assert "read source/ first" in made["warnings"][0]
    assert "Its builds for sm_80 were never run." in made["warnings"]
    assert made["build_command"] in command("export", run, "--out", tmp_path / "b", "--arch", "80").stdout


def test_a_python_winner_is_written_and_not_run(run, wins, tmp_path):
    wins(PYTHON)
    said = command("export", run, "--out", tmp_path / "out").stdout
    assert "there is no C++ launcher" in said
    assert "Warning: What was judged is its GPU work on the audited cases" in said
    assert (tmp_path / "out/source/candidate.py").read_text() == PYTHON


def test_an_option_that_does_not_suit_host_code_is_refused_with_the_cause(run, wins, tmp_path):
    for source, option, cause in (
        (PYTHON, ["--arch", "sm_80"], "the winner is Python"),
        (CUDA, ["--artifacts", tmp_path], "it is exported as source"),
    ):
        wins(source)
        assert cause in command("export", run, "--out", tmp_path / "out", *option, exit_code=2).stderr
        assert not (tmp_path / "out").exists()


def test_a_model_new_is_written_as_a_class_with_no_launch(run, wins, tmp_path, monkeypatch):
    wins("import torch\nclass ModelNew: pass\n")
    (tmp_path / "model_new.py").touch()
    monkeypatch.setattr(model_files, "header_files", lambda task: {})
    of = model_files.ModelExport.of
    with_caller = {"include_dirs": (tmp_path,)}
    monkeypatch.setattr(
        model_files.ModelExport,
        "of",
        lambda name, task, text: of(name, task.model_copy(update=with_caller), text),
    )
    said = command("export", run, "--out", tmp_path / "out").stdout
    assert "from affine_kernel import ModelNew" in said
    assert "Warning: Nothing checks a call" in said
    assert "def launch" not in (tmp_path / "out/affine_kernel.py").read_text()
