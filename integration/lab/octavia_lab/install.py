"""`lab install`: programs, Python packages and the seed. Each step runs once per input."""

import fcntl
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import sandbox
from .layout import CACHE, DEFAULT_KUBE, KUBE_VERSIONS, PIKE, SEED, SOURCE, VENV, LabError, kube_bin

TOOLS = CACHE / "tools"
TOOL_PINS = ["uv==0.14.0", "py-rattler==0.30.0"]
PYTHON = CACHE / "python"  # requirements.txt is resolved for one version, whatever the system has
PYTHON_PINS = ["python=3.11"]
PIKE_PINS = ["python=2.7.15", "pip=20.1.1", "setuptools=44.0.0", "wheel"]
ETCD = "etcd=3.4.16"
DEBIAN_PACKAGES = {  # by the program that shows each is there
    "haproxy": "haproxy",
    "mariadb-install-db": "mariadb-server-core",
    "mariadb": "mariadb-client-core",
    "nft": "nftables",
    "ip": "iproute2",
    "openssl": "openssl",
    "curl": "curl",
    "gcc": "build-essential",
    "make": "make",
    "update-ca-certificates": "ca-certificates",
}
# Octavia loads its drivers through entry points; etc/octavia.conf selects these.
ENTRY_POINTS = """\
[octavia.amphora.drivers]
lab = octavia_lab.servers.amphora:AmphoraDriver
[octavia.compute.drivers]
lab = octavia_lab.servers.drivers:ComputeDriver
[octavia.network.drivers]
lab = octavia_lab.servers.drivers:NetworkDriver
"""


def install(kube: str, octavia: str) -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "install.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        install_debian_packages()
        step(TOOLS, " ".join(TOOL_PINS), install_tools)
        for version in {DEFAULT_KUBE, kube}:
            specs = [f"kubernetes-server={KUBE_VERSIONS[version]}"]
            if version == DEFAULT_KUBE:
                specs += [f"kubernetes-client={KUBE_VERSIONS[version]}", ETCD]
            folder = kube_bin(version).parent
            step(folder, " ".join(specs), partial(install_conda, folder, specs))
        pins = (SOURCE / "requirements.txt").read_text()
        step(PYTHON, " ".join(PYTHON_PINS), partial(install_conda, PYTHON, PYTHON_PINS))
        step(VENV, " ".join(PYTHON_PINS) + pins + ENTRY_POINTS, install_openstack)
        recipe = [(SOURCE / f"octavia_lab/{name}.py").read_text() for name in ("seed", "layout")]
        step(SEED, pins + "".join(recipe), build_seed)
        if octavia == "pike":
            pins = (SOURCE / "pike/requirements.txt").read_text()
            step(PIKE, " ".join(PIKE_PINS) + pins, install_pike)


def run(*argv: str | Path) -> None:
    """Runs a command whose output shows the progress."""
    env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    if subprocess.call(argv, env=env, stdin=subprocess.DEVNULL, stdout=sys.stderr):
        raise LabError(f"`{' '.join(map(str, argv))}` failed")


def step(folder: Path, inputs: str, build: Callable[[], object]) -> None:
    """Builds `folder` anew unless it was completed from the same inputs."""
    stamp = folder / ".stamp"
    digest = hashlib.sha256(inputs.encode()).hexdigest()
    if stamp.exists() and stamp.read_text() == digest:
        return
    print(f"lab: installing {folder}", file=sys.stderr)
    began = time.monotonic()
    shutil.rmtree(folder, ignore_errors=True)
    build()
    stamp.write_text(digest)
    print(f"lab: installed {folder.name} in {time.monotonic() - began:.0f} s", file=sys.stderr)


def install_debian_packages() -> None:
    missing = [
        package
        for program, package in DEBIAN_PACKAGES.items()
        if not shutil.which(program, path=sandbox.SYSTEM_PATH)
    ]
    if not importlib.util.find_spec("ensurepip"):
        missing.append("python3-venv")
    if missing:
        print("lab: installing", *missing, file=sys.stderr)
        apt = ["apt-get", "-qy", "-o", "DPkg::Lock::Timeout=300"]
        run(*apt, "update")
        run(*apt, "install", "--no-install-recommends", *missing)


def install_tools() -> None:
    run(sys.executable, "-m", "venv", TOOLS)
    run(TOOLS / "bin/pip", "install", "--quiet", *TOOL_PINS)


def install_conda(folder: Path, specs: list[str]) -> None:
    run(TOOLS / "bin/python", "-I", SOURCE / "octavia_lab/conda.py", folder, *specs)


def install_pike() -> None:
    install_conda(PIKE, PIKE_PINS)
    # The list is complete, so pip has nothing to resolve.
    pip = [str(PIKE / "bin/python"), "-m", "pip", "--no-python-version-warning"]
    run(*pip, "install", "--quiet", "--no-deps", "-r", SOURCE / "pike/requirements.txt")


def install_openstack() -> None:
    uv = [str(TOOLS / "bin/uv"), "--cache-dir", str(CACHE / "uv-cache")]
    run(*uv, "venv", "--python", PYTHON / "bin/python", VENV)
    run(*uv, "pip", "sync", "--python", VENV / "bin/python", SOURCE / "requirements.txt")
    info = next(VENV.glob("lib/python*/site-packages")) / "octavia_lab-0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: octavia-lab\nVersion: 0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)


def build_seed() -> None:
    process = sandbox.launch("seed", SEED)
    try:
        if process.wait():
            raise LabError((SEED / "logs/lab.log").read_text())
    finally:
        process.kill()
