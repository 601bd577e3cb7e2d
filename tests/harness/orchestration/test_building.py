import pytest

from harness.model.artifact import Compiled, HostCode
from harness.orchestration.building import Builder
from tests.harness.tiny import GOOD


@pytest.mark.parametrize(("library_mib", "kept"), [(0, 4), (50, 2), (130, 0)])
def test_the_binaries_that_the_server_keeps_are_limited_by_their_size(bench, monkeypatch, library_mib, kept):
    host = HostCode(language="cuda", built={"candidate.so": bytes(library_mib << 20)})
    artifact, built = bench.build(GOOD).model_copy(update={"host": host}), []

    def build(_builder, _task, source):
        built.append(source)
        return Compiled.model_construct(status="ok", artifact=artifact)

    monkeypatch.setattr(Builder, "compile", build)
    sources = [f"// {number} of {library_mib} MiB" for number in range(4)]
    for source in [*sources, *reversed(sources)]:
        assert bench.referee.artifact(bench.lock, source) is artifact
    assert len(built) == 8 - kept
