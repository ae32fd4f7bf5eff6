"""The lab's private network, mount and PID namespaces, and the servers started in them.

When the first process of a PID namespace ends, the kernel ends all others, so a lab
leaves nothing behind: no process, address, mount or nftables rule.
"""

import os
import shutil
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path

from . import layout
from .layout import CACHE, PIKE, SOURCE, VENV, LabError
from .system import add_address, run, wait_for, write_json

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
IPV6 = Path("/proc/sys/net/ipv6")
SERVER_ENV = {
    "PATH": f"{VENV}/bin:{SYSTEM_PATH}",
    "HOME": "/run/lab/etc",  # oslo.config finds ~/<server>.conf
    "XDG_CACHE_HOME": str(CACHE.parent),
    "PYTHONPATH": str(SOURCE),
    "PYTHONPYCACHEPREFIX": str(CACHE / "pycache"),
    "PYTHONUNBUFFERED": "1",
    "PYTHONWARNINGS": "ignore",
    "OS_NEUTRON_CONFIG_DIR": "/run/lab/etc",
    "OS_NEUTRON_CONFIG_FILES": "neutron.conf",
}


def launch(module: str, state: Path, *args: str) -> subprocess.Popen[bytes]:
    """Runs `module` as the first process of new namespaces, logging to logs/lab.log."""
    (state / "logs").mkdir(parents=True)
    unshare = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child"]
    with open(state / "logs/lab.log", "w") as log:
        return subprocess.Popen(
            [*unshare, VENV / "bin/python", "-m", f"octavia_lab.{module}", str(state), *args],
            env=SERVER_ENV,
            cwd=state,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def start_time(pid: int) -> str | None:
    """Tells a live process from a later one with the same id; None once it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if fields[0] == "Z" else fields[19]


class Sandbox:
    """Built by the process that `launch` started."""

    def __init__(self, state: Path) -> None:
        if os.getpid() != 1:
            raise LabError("refusing to change mounts and addresses outside a lab")
        self.state = state
        self.servers: dict[str, subprocess.Popen[bytes]] = {}
        outer_pid = int(os.readlink("/proc/self"))  # /proc is still the machine's
        write_json(state / "pid.json", [outer_pid, start_time(outer_pid)])
        self._mount()
        self._connect()
        self._configure()

    def _mount(self) -> None:
        run("mount", "-t", "proc", "proc", "/proc")
        # Fixed, short paths: static configuration files, and room for socket names.
        run("mount", "-t", "tmpfs", "tmpfs", "/run")
        os.symlink(self.state, "/run/lab")
        os.symlink(VENV, "/run/venv")
        hosts = self.state / "hosts"
        hosts.write_text(
            f"127.0.0.1 localhost {socket.gethostname()}\n{layout.API_ADDRESS} {layout.API_HOST}\n"
        )
        run("mount", "--bind", hosts, "/etc/hosts")

    def _connect(self) -> None:
        run("ip", "link", "set", "lo", "up")
        for address in (layout.CLIENT_ADDRESS, layout.API_ADDRESS, layout.KUBE_ADDRESS):
            run("ip", "address", "add", f"{address}/32", "dev", "lo")
        add_address(layout.CLIENT_CIDR, layout.POD_CIDR)
        if IPV6.exists():
            # Unlike IPv4, a local route does not let a socket bind the address.
            (IPV6 / "ip_nonlocal_bind").write_text("1")
            run("ip", "address", "add", f"{layout.CLIENT_ADDRESS_V6}/128", "dev", "lo", "nodad")
            add_address(layout.CLIENT_CIDR_V6)

    def _configure(self) -> None:
        (self.state / "etc").mkdir()
        for name in ("mariadb.cnf", "barbican-policy.yaml"):
            shutil.copyfile(SOURCE / "etc" / name, self.state / "etc" / name)
        common = (SOURCE / "etc/common.conf").read_text()
        for server in (*layout.API_PORTS, "pike"):
            own = (SOURCE / f"etc/{server}.conf").read_text()
            (self.state / f"etc/{server}.conf").write_text(common + own)

    def start(self, name: str, *argv: str | Path) -> None:
        with open(self.state / f"logs/{name}.log", "a") as log:
            self.servers[name] = subprocess.Popen(argv, stdout=log, stderr=log)
        write_json(self.state / "servers.json", {n: p.pid for n, p in self.servers.items()})

    def start_python(self, name: str, module: str, *args: str) -> None:
        self.start(name, VENV / "bin/python", "-m", f"octavia_lab.servers.{module}", *args)

    def start_pike(self) -> None:
        # Pike's list queries can use gigabytes. Fail the request, not the machine.
        capped = ["prlimit", f"--as={3 << 30}", "env", "MALLOC_ARENA_MAX=2"]
        self.start("octavia", *capped, PIKE / "bin/python", "-Bs", SOURCE / "pike/server.py")

    def start_database(self) -> None:
        self.start("mariadb", "mariadbd", "--defaults-file=/run/lab/etc/mariadb.cnf")
        self.wait_for("mariadb", Path("/run/mysql.sock").exists)

    def wait_for_api(self, server: str) -> None:
        def listening() -> bool:
            socket.create_connection((layout.API_ADDRESS, layout.API_PORTS[server])).close()
            return True

        self.wait_for(server, listening)

    def wait_for(self, what: str, probe: Callable[[], object]) -> None:
        """Like `system.wait_for`, but gives up as soon as any server dies."""

        def checked() -> object:
            for name, process in self.servers.items():
                if process.poll() is not None:
                    log = (self.state / f"logs/{name}.log").read_text()
                    raise LabError(f"{name} exited:\n{log[-3000:]}")
            return probe()

        wait_for(what, checked, timeout=240)
