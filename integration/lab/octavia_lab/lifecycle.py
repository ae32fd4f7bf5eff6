"""A lab seen from outside: bring it up, enter it, inspect it, take it down."""

import ctypes
import os
import re
import shutil
import signal
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

from . import handout, kube, pod, sandbox
from .install import install
from .layout import LABS, LabError
from .options import Options
from .system import read_json, run, wait_for, write_json

CLONE_NEWNET = 0x40000000


class Lab:
    def __init__(self, name: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,39}", name):
            raise LabError(f"bad lab name {name!r}: use letters, digits, - and _")
        self.name = name
        self.state = LABS / name

    def pid(self) -> int | None:
        """The id of the lab's first process, if it runs."""
        with suppress(FileNotFoundError):
            pid, started = read_json(self.state / "pid.json")
            if sandbox.start_time(pid) == started:
                return int(pid)
        return None

    def up(self, options: Options) -> None:
        if self.pid():
            raise LabError(f"lab {self.name} is already up")
        install(options.kube, options.octavia)
        began = time.monotonic()
        shutil.rmtree(self.state, ignore_errors=True)
        self.state.mkdir(parents=True)
        write_json(self.state / "options.json", asdict(options))
        process = sandbox.launch("supervisor", self.state)
        try:
            while not (self.state / "info.json").exists():
                if process.poll() is not None:
                    log = (self.state / "logs/lab.log").read_text()
                    raise LabError(f"{log}\nlab {self.name} did not start; see {self.state}/logs")
                time.sleep(0.1)
        except BaseException:
            process.kill()
            raise
        print(f"lab {self.name} is up after {time.monotonic() - began:.1f} s: {self.state}")

    def down(self) -> None:
        """Ends every server. The logs stay until the next `up` under this name."""
        if pid := self.pid():
            os.kill(pid, signal.SIGKILL)
            wait_for("the lab to end", lambda: not self.pid(), timeout=30)
        shutil.rmtree(self.state / "mysql", ignore_errors=True)

    def running_pid(self) -> int:
        pid = self.pid()
        if not pid or not (self.state / "info.json").exists():
            raise LabError(f"lab {self.name} is not up")
        return pid

    def set_apiserver(self, running: bool) -> None:
        """Kills or starts kube-apiserver; etcd keeps the objects."""
        self.enter()
        if kube.is_ready(self.state) != running:
            os.kill(self.running_pid(), kube.START if running else kube.STOP)
            wait_for("kube-apiserver", lambda: kube.is_ready(self.state) == running)

    def sql(self, statement: str) -> str:
        """Runs a statement on Octavia's database, and returns tab-separated rows."""
        socket = f"/proc/{self.running_pid()}/root/run/mysql.sock"
        pike = read_json(self.state / "options.json")["octavia"] == "pike"
        database = "pike" if pike else "octavia"
        return run("mariadb", "--no-defaults", "-BN", "-S", socket, database, stdin=statement)

    def enter(self) -> None:
        """Moves this process into the lab's network."""
        pid = self.running_pid()
        with open(f"/proc/{pid}/ns/net") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                raise LabError(f"cannot enter the lab: {os.strerror(ctypes.get_errno())}")

    def exec(self, argv: list[str], resolve: bool, service_account: str | None) -> NoReturn:
        """Becomes the command, so signals and the exit status are the command's own."""
        self.enter()
        env = handout.environment(self.state)
        if service_account:
            argv, env = pod.wrap(self.state, service_account, argv, env)
        if resolve:
            script = 'mount --bind "$0" /etc/hosts && exec "$@"'
            argv = ["unshare", "--mount", "sh", "-c", script, str(self.state / "hosts"), *argv]
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        try:
            os.execvpe(argv[0], argv, env)
        except OSError as error:
            raise LabError(f"cannot run {argv[0]}: {error.strerror}") from None

    def status(self) -> bool:
        """Prints each server with its memory, and returns whether all of them run."""
        pid = self.pid()
        if not pid or not (self.state / "info.json").exists():
            print(f"lab {self.name} is {'starting' if pid else 'down'}")
            return False
        memory = {}  # MiB by process id inside the lab
        for process in Path(f"/proc/{pid}/root/proc").glob("[0-9]*"):
            with suppress(OSError):
                if found := re.search(r"Pss: +(\d+)", (process / "smaps_rollup").read_text()):
                    memory[int(process.name)] = int(found[1]) / 1024
        servers = read_json(self.state / "servers.json")
        print(f"lab {self.name} is up, using {sum(memory.values()):.0f} MiB: {self.state}")
        for name, inner in servers.items():
            print(f"  {name:24}", f"{memory[inner]:4.0f} MiB" if inner in memory else "EXITED")
        return all(inner in memory for inner in servers.values())
