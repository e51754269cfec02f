"""The build backend: maturin's, with `libnccl.so` built first so that the wheel has it too."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import (  # noqa: F401
    get_requires_for_build_editable,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

Settings = Mapping[str, Any] | None


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    _add_library(config_settings)
    return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    _add_library(config_settings)
    return maturin.build_editable(wheel_directory, config_settings, metadata_directory)


def _add_library(settings: Settings) -> None:
    given = maturin.get_maturin_pep517_args(settings)
    profile = given[given.index("--profile") + 1] if "--profile" in given else "release"
    cargo = ["cargo", "build", "--locked", "--package=ringsmith-nccl", f"--profile={profile}"]
    cargo.append("--message-format=json-render-diagnostics")
    messages = subprocess.run(cargo, check=True, stdout=subprocess.PIPE, text=True).stdout
    files = (
        file for line in messages.splitlines() for file in json.loads(line).get("filenames", [])
    )
    library = next(Path(file) for file in files if Path(file).name == "libnccl.so")
    subprocess.run(["strip", library, "-o", f"ringsmith/{library.name}"], check=True)
