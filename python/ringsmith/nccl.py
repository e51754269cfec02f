"""The drop-in `libnccl.so.2`. `python -m ringsmith.nccl` prints its path, for `LD_PRELOAD`."""

import argparse
from importlib.util import find_spec
from pathlib import Path


def library() -> Path:
    """Ringsmith's library, which stands in for NCCL."""
    return Path(__file__).with_name("libnccl.so")


def fallback() -> Path | None:
    """NVIDIA's own library, if pip has installed it, as it does with PyTorch."""
    package = find_spec("nvidia") and find_spec("nvidia.nccl")
    folders = package.submodule_search_locations if package else None
    files = (Path(folder, "lib/libnccl.so.2") for folder in folders or [])
    return next((file for file in files if file.exists()), None)


def main() -> None:
    parser = argparse.ArgumentParser("python -m ringsmith.nccl", description=library.__doc__)
    parser.add_argument(
        "--fallback", action="store_true", help="print the path of NVIDIA's instead"
    )
    path = fallback() if parser.parse_args().fallback else library()
    if path is None:
        parser.exit(
            1, "pip has not installed NVIDIA's NCCL: look for libnccl.so.2 with ldconfig -p\n"
        )
    print(path)


if __name__ == "__main__":
    main()
