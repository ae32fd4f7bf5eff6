"""Nodes without kubelets: a Node object, and a Neutron port for each of its addresses."""

import itertools
import uuid
from pathlib import Path

from .client import kubernetes, login, openstack
from .system import read_json, remove_address

PROVIDER = "openstack:///"
SUBNETS = {  # the keys of the network and the subnet in ids.json
    "private": ("network_id", "subnet_id"),
    "ipv6": ("network_id", "ipv6_subnet_id"),
    "second": ("second_network_id", "second_subnet_id"),
}


def add(state: Path, count: int, labels: dict[str, str], subnets: list[str]) -> list[str]:
    """Adds Ready nodes under the first free names `node-N`, and returns the names."""
    if not count:
        return []
    kube, neutron = kubernetes(state), openstack("neutron", login())
    taken = {node["metadata"]["name"] for node in kube("GET", "/api/v1/nodes")["items"]}
    free = (name for n in itertools.count(1) if (name := f"node-{n}") not in taken)
    names = list(itertools.islice(free, count))
    ids = read_json(state / "ids.json")
    devices = {name: str(uuid.uuid4()) for name in names}
    wanted = [
        {
            "name": name,
            "device_id": device,
            "device_owner": "compute:nova",
            "network_id": ids[network],
            "fixed_ips": [{"subnet_id": ids[subnet]}],
        }
        for name, device in devices.items()
        for network, subnet in map(SUBNETS.__getitem__, subnets)
    ]
    ports = neutron("POST", "/v2.0/ports", {"ports": wanted})["ports"]
    for name, device in devices.items():
        addresses = [port["fixed_ips"][0]["ip_address"] for port in ports if port["name"] == name]
        node = {
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **labels}},
            "spec": {"providerID": PROVIDER + device},
            "status": {
                "addresses": [
                    *({"type": "InternalIP", "address": address} for address in addresses),
                    {"type": "Hostname", "address": name},
                ],
                "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            },
        }
        kube("POST", "/api/v1/nodes", node)
    return names


def remove(state: Path, name: str) -> None:
    # As Nova would: a tenant may not delete the port of a server.
    kube, neutron = kubernetes(state), openstack("neutron", login("service"))
    spec = kube("GET", f"/api/v1/nodes/{name}")["spec"]
    kube("DELETE", f"/api/v1/nodes/{name}")
    if device := spec.get("providerID", "").removeprefix(PROVIDER):
        for port in neutron("GET", f"/v2.0/ports?device_id={device}")["ports"]:
            remove_address(port["fixed_ips"][0]["ip_address"])
            neutron("DELETE", f"/v2.0/ports/{port['id']}")
