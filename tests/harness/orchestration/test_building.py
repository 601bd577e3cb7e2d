import pytest

from harness.model.artifact import Compiled, HostCode
from harness.orchestration.building import Builder
from harness.profile import ceilings
from harness.referee import Referee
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


def test_a_built_in_kernel_is_compiled_once_for_all_stores_and_again_if_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def build():
        with Referee.temporary("sim") as referee:
            cubin = referee._builder.built_in(ceilings.SOURCE).cubin
            return cubin, any(referee._builder.store.rglob("*.artifact"))

    cubin, was_compiled = build()
    assert was_compiled
    assert build() == (cubin, False)
    (kept,) = tmp_path.rglob("*.artifact")
    kept.write_bytes(kept.read_bytes()[:-9])
    assert build() == (cubin, True)
