"""The first process of a running lab: starts every server, then reaps children."""

import os
import shutil
import signal
import sys
from pathlib import Path

from . import handout, kube, nodes
from .client import login, openstack
from .layout import API_PORTS, SEED
from .options import Options
from .sandbox import Sandbox
from .system import read_json


def main(state: Path) -> None:
    options = Options(**read_json(state / "options.json"))
    sandbox = Sandbox(state)
    for folder in ("mysql", "keys"):
        shutil.copytree(SEED / folder, state / folder)
    shutil.copy(SEED / "ids.json", state)
    with open(state / "etc/keystone.conf", "a") as config:
        config.write(f"\n[token]\nexpiration = {options.token_ttl}\n")

    kube.start_etcd(sandbox)
    kube.start_apiserver(sandbox, options)
    sandbox.start_database()
    for server in API_PORTS:
        if server == "octavia" and options.octavia == "pike":
            sandbox.start_pike()
        else:
            sandbox.start_python(server, "api", server)
    sandbox.start_python("floating-ips", "floating_ips")
    kube.start_controllers(sandbox, options.kube)
    sandbox.start_python("workloads", "workloads")
    for server in API_PORTS:
        sandbox.wait_for_api(server)
    # See etc/barbican-policy.yaml.
    openstack("keystone", login("admin")).create("/v3/roles", "role", name="no-secrets")
    nodes.add(state, options.nodes, labels={}, subnets=["private"])
    sandbox.wait_for("the Octavia worker", Path("/run/worker.ready").exists)
    signal.signal(kube.STOP, lambda *_: sandbox.servers["kube-apiserver"].kill())
    signal.signal(kube.START, lambda *_: kube.start_apiserver(sandbox, options))
    handout.write(state)

    while True:
        pid, status = os.wait()  # mostly HAProxy processes that a reload replaced
        for name, process in list(sandbox.servers.items()):
            if process.pid == pid:
                print(f"{name} exited with {os.waitstatus_to_exitcode(status)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
