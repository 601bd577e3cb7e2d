"""What `kernel-mcp export` says of a winner with host code."""

import dataclasses

import pytest

from kernel_mcp.evidence.winner import Winner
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
