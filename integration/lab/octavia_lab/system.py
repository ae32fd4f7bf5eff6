"""Small helpers around processes, files and the lab's network."""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from .layout import CLIENT_ADDRESS, CLIENT_ADDRESS_V6, LabError

T = TypeVar("T")


def run(*argv: str | Path, stdin: str = "", env: dict[str, str] | None = None) -> str:
    """Runs a command and returns its output; a failure carries the output."""
    done = subprocess.run(argv, input=stdin, env=env, text=True, capture_output=True)
    if done.returncode:
        command = " ".join(map(str, argv))
        raise LabError(f"`{command}` failed:\n{(done.stdout + done.stderr)[-4000:]}")
    return done.stdout


def wait_for(what: str, probe: Callable[[], T | None], timeout: float = 120) -> T:
    """Polls until `probe` returns something true. An OSError means "not yet"."""
    deadline = time.monotonic() + timeout
    last = ""
    while time.monotonic() < deadline:
        try:
            if result := probe():
                return result
        except OSError as error:
            last = f": {error}"
        time.sleep(0.2)
    raise LabError(f"timed out waiting for {what}{last}")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text())


def write_json(path: Path, value: Any) -> None:
    """Atomic, because other processes poll these files."""
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(value, indent=2) + "\n")
    draft.replace(path)


def add_address(*addresses: str) -> None:
    """Makes addresses or ranges local. Only for use inside the lab's network namespace."""
    routes = []
    for address in addresses:
        source = CLIENT_ADDRESS_V6 if ":" in address else CLIENT_ADDRESS
        routes.append(f"route replace local {address} dev lo src {source}\n")
    run("ip", "-force", "-batch", "-", stdin="".join(routes))


def remove_address(address: str) -> None:
    run(
        "ip", "-6" if ":" in address else "-4", "route", "flush", "table", "local", "exact", address
    )
