"""The drop-in library that the wheel has."""

import ctypes
import sys

from launching import run

PRINT_PATH = [sys.executable, "-m", "ringsmith.nccl"]


def test_the_library_is_where_the_package_says():
    library, version = ctypes.CDLL(run(*PRINT_PATH).stdout.strip()), ctypes.c_int()
    assert library.ncclGetVersion(ctypes.byref(version)) == 0
    assert version.value == 23007


def test_nvidias_library_is_found_or_missed(tmp_path):
    missing = run(*PRINT_PATH, "--fallback", check=False)
    assert (missing.returncode, missing.stdout) == (1, "")
    assert "has not installed NVIDIA's NCCL" in missing.stderr
    (library := tmp_path / "nvidia/nccl/lib/libnccl.so.2").parent.mkdir(parents=True)
    library.touch()
    assert run(*PRINT_PATH, "--fallback", PYTHONPATH=tmp_path).stdout == f"{library}\n"
