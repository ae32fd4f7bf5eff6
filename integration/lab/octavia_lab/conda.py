"""Installs conda-forge packages: `conda.py FOLDER SPEC...`. Needs py-rattler."""

import asyncio
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def main(folder: str, *specs: str) -> None:
    cache = Path(folder).parent / "conda-cache"
    gateway = Gateway(cache_dir=cache / "index")
    records = await solve(["conda-forge"], specs, gateway, virtual_packages=VirtualPackage.detect())
    await install(
        records,
        target_prefix=folder,
        cache_dir=cache / "packages",
        show_progress=sys.stderr.isatty(),
    )


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
