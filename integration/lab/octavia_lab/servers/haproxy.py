"""One load balancer's HAProxy process, VIP and allow-lists, in place of an amphora VM."""

import os
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

from octavia.amphorae.backends.utils.haproxy_query import HAProxyQuery

from ..system import add_address, remove_address, run

ROOT = Path("/run/lab/amphorae")  # base_path and base_cert_dir in etc/octavia.conf
MAX_CONNECTIONS = 4096  # Octavia asks for 50000 per listener: more files than we may open


class Proxy:
    def __init__(self, load_balancer_id: str, amphora_id: str, vip: str) -> None:
        self.amphora_id = amphora_id
        self.vip = vip
        self.folder = ROOT / load_balancer_id
        self.stats = HAProxyQuery(str(ROOT / f"{load_balancer_id}.sock"))
        self.pid: int | None = None
        self.changed_at = time.monotonic()
        self._table = f"inet lb-{load_balancer_id}"
        self._rules = ""
        self.folder.mkdir(parents=True, exist_ok=True)
        add_address(vip)

    def reload(self) -> None:
        """Starts HAProxy, or hands the listening sockets to a new one so no request is lost."""
        handover, pid_file = self.folder / "handover.sock", self.folder / "pid"
        state_file, extra = self.folder / "servers-state", self.folder / "lab.cfg"
        extra.write_text(
            f"global\n  nbthread 1\n  stats socket {handover} level admin expose-fd listeners\n"
        )
        argv = [
            "-n",
            MAX_CONNECTIONS,
            "-p",
            pid_file,
            "-f",
            extra,
            "-f",
            self.folder / "haproxy.cfg",
        ]
        if self.pid:
            self.stats.save_state(state_file)
            argv += ["-x", handover, "-sf", self.pid]
        run("haproxy", *map(str, argv))
        self.pid = int(pid_file.read_text())
        self.changed_at = time.monotonic()

    def stop(self) -> None:
        pid, self.pid = self.pid, None
        if pid:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        self.changed_at = time.monotonic()

    def restrict(self, allowed: dict[int, list[str]]) -> None:
        """Drops connections to each port from outside its CIDRs, as a security group would."""
        family = "ip6" if ":" in self.vip else "ip"
        rules = ""
        for port, cidrs in sorted(allowed.items()):
            match = f"{family} daddr {self.vip} tcp dport {port}"
            rules += "".join(f"{match} {family} saddr {cidr} accept\n" for cidr in cidrs)
            rules += f"{match} drop\n"
        if rules == self._rules:
            return
        script = f"add table {self._table}\ndelete table {self._table}\n"
        if rules:
            chain = f"chain input {{\ntype filter hook input priority 0\n{rules}}}"
            script += f"table {self._table} {{\n{chain}\n}}\n"
        run("nft", "-f", "-", stdin=script)
        self._rules = rules

    def destroy(self) -> None:
        self.stop()
        self.restrict({})
        if all(other.vip != self.vip for other in list(BY_COMPUTE_ID.values())):
            remove_address(self.vip)  # unless a newer load balancer was given it already
        shutil.rmtree(self.folder, ignore_errors=True)
        Path(self.stats.socket).unlink(missing_ok=True)


BY_COMPUTE_ID: dict[str, Proxy] = {}
