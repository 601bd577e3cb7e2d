import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.backends.gpu.cupti import CONCURRENT_KERNEL, LAUNCH_NUMBER, MEMCPY, MEMSET, RECORD
from harness.backends.gpu.helper_kernels import helper_cubin
from harness.common.installation import cuda_major, wheel_folder
from harness.compile.toolchain import find_toolchain


@pytest.mark.parametrize("arch", ["sm_75", "sm_90a", "sm_100a", "sm_120a"])
def test_the_referees_own_kernels_build_and_a_damaged_cache_is_built_again(arch, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cubin = helper_cubin(arch)
    assert cubin.startswith(b"\x7fELF")
    (cached,) = tmp_path.glob("kernel-mcp/*.cubin")
    cached.write_bytes(cached.read_bytes()[:-100])
    assert helper_cubin(arch) == cubin


@pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")
def test_kernel_records_are_laid_out_as_the_installed_cupti_header_says():
    folders = [f"{wheel_folder('cupti', cuda_major())}/include", *find_toolchain("landlock").header_dirs]
    header = next(
        file for folder in folders if (file := Path(folder, "cupti_activity.h")).exists()
    ).read_text()
    structs = re.findall(r"} (CUpti_Activity(?:Kernel|Memcpy|Memset)[0-9]+);", header)
    assert {re.sub(r"[0-9]", "", name)[14:] for name in structs} == {"Kernel", "Memcpy", "Memset"}
    kinds = {"CONCURRENT_KERNEL": CONCURRENT_KERNEL, "MEMCPY": MEMCPY, "MEMSET": MEMSET}
    claims = [f"CUPTI_ACTIVITY_KIND_{name} == {number}" for name, number in kinds.items()] + [
        f"offsetof({struct}, {field}) == {offset}"
        for struct in structs
        for field, offset in (("kind", 0), ("start", RECORD.size - 16), ("end", RECORD.size - 8))
    ]
    # The older records are no longer made by any release that we run on.
    kernels = [
        name for name in structs if "Kernel" in name and int(name.removeprefix("CUpti_ActivityKernel")) >= 9
    ]
    claims += [f"offsetof({struct}, correlationId) == {LAUNCH_NUMBER.size - 4}" for struct in kernels]
    assert kernels
    source = "#include <stddef.h>\n#include <cupti_activity.h>\n"
    source += "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = ["cc", "-fsyntax-only", "-xc", "-", *(f"-I{folder}" for folder in folders)]
    compiled = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
    assert compiled.returncode == 0, compiled.stderr
