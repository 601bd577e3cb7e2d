import dataclasses
import os
import subprocess
import sys
from pathlib import Path

from harness.sandbox.jail import python_folders
from tests.harness.sandbox.support import LIMITS, errors_of, needs_jail, output_of

pytestmark = needs_jail


def test_a_private_folder_can_be_neither_read_nor_listed(jail, private):
    (jail.folder / "link").symlink_to(private)
    assert set(
        errors_of(
            jail,
            f"open('{private}')",
            f"os.listdir('{private.parent}')",
            "os.listdir('..')",
            "open('link')",
            f"open('/proc/self/root{private}')",
        )
    ) == {"EACCES"}


def test_a_folder_or_file_given_to_read_can_be_read_and_run(jail, private):
    script = private.with_name("tool")
    script.write_text("#!/bin/sh\necho ran")
    script.chmod(0o755)
    assert dataclasses.replace(jail, read=[private.parent]).run([script], LIMITS).output == "ran\n"
    one_file = dataclasses.replace(jail, read=[private])
    assert errors_of(one_file, f"open('{private}')", f"open('{script}')") == ["ok", "EACCES"]


def test_a_file_that_may_be_read_cannot_be_changed(jail, private):
    before = private.stat()
    errors = errors_of(
        dataclasses.replace(jail, read=[private.parent]),
        f"open('{private}', 'a')",
        f"os.open('{private}', os.O_RDONLY | os.O_TRUNC)",
        f"os.truncate('{private}', 0)",
        f"os.unlink('{private}')",
        f"os.rename('{private}', 'mine')",
        f"os.link('{private}', 'mine')",
        f"open('{private}.new', 'w')",
        f"os.mkdir('{private}.new')",
    )
    assert set(errors) <= {"EACCES", "EXDEV"}
    assert (private.stat().st_ctime_ns, private.read_text()) == (before.st_ctime_ns, "HIDDEN_WORD")


def test_files_and_folders_can_be_made_moved_and_removed_in_its_own_folder(jail):
    script = "mkdir -p a/b c && echo x >a/b/f && mv a/b c && cp -p c/b/f g && rm -r a c && : >g && ls"
    assert jail.run(["sh", "-c", script], LIMITS).output == "g\n"


def test_the_project_is_hidden_but_for_harness(jail):
    project = Path(__file__).parents[3]
    statements = [f"open('{project / name}')" for name in ("harness/__init__.py", "kernel_mcp/__init__.py")]
    assert errors_of(jail, *statements, f"os.listdir('{project}')") == ["ok", "EACCES", "EACCES"]


def test_it_reads_its_own_entry_in_proc_and_no_other(jail):
    with subprocess.Popen(["sleep", "60"]) as other:
        try:
            names = ("environ", "cmdline", "maps", "mem")
            errors = errors_of(
                jail,
                *(f"open('/proc/{other.pid}/{name}')" for name in names),
                f"os.readlink('/proc/{other.pid}/cwd')",
                "open('/proc/self/maps').read()",
                "with open('/proc/thread-self/comm', 'w') as name: name.write('worker')",
                "open('/proc/cpuinfo').read()",
            )
        finally:
            other.kill()
    assert errors == [*["EACCES"] * 5, *["ok"] * 3]


def install(folder, *files):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def test_installed_packages_can_be_imported_but_the_example_tasks_among_them_cannot_be_read(
    jail, private, tmp_path, monkeypatch
):
    site = install(tmp_path / "lib/site-packages", "extra.py", "kernel_mcp/examples/task.toml")
    (site / "editable").symlink_to(private.parent)
    monkeypatch.setattr(sys, "path", [*sys.path, str(site)])
    errors = errors_of(
        dataclasses.replace(jail, read=[site.parent]),
        "import extra",
        f"open('{site}/kernel_mcp/examples/task.toml')",
        f"open('{site}/editable/{private.name}')",
    )
    assert errors == ["ok", "EACCES", "EACCES"]


def test_a_pip_target_is_on_the_import_path_but_no_folder_that_may_hold_work(tmp_path, monkeypatch):
    metadata = "extra-1.dist-info/METADATA"
    target, working, home = (install(tmp_path / name, metadata) for name in ("target", "working", "home"))
    project, source = install(tmp_path / "project", metadata, "setup.py"), install(tmp_path / "src", "a.py")
    monkeypatch.chdir(working)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setattr(sys, "path", ["", *map(str, (target, working, home, project, source)), *sys.path])
    assert [folder for folder in python_folders() if folder.is_relative_to(tmp_path)] == [target]


def test_the_library_path_comes_with_the_gpu_but_never_opens_the_working_directory(
    jail, private, tmp_path, monkeypatch
):
    driver = install(tmp_path / "driver", "libother.so")
    monkeypatch.chdir(private.parent)
    monkeypatch.setenv("LD_LIBRARY_PATH", os.pathsep.join([str(driver), "", ".", str(private.parent)]))
    with_gpu = dataclasses.replace(jail, has_gpu=True)
    statements = (f"open('{driver}/libother.so')", f"open('{private}')")
    assert errors_of(jail, *statements) == ["EACCES", "EACCES"]
    assert errors_of(with_gpu, *statements) == ["ok", "EACCES"]
    assert output_of(with_gpu, "print(os.environ['LD_LIBRARY_PATH'])") == str(driver)
