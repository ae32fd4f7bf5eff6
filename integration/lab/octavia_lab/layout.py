"""Where things are: folders, addresses and names. `etc/` and `pike/` repeat a few of them."""

import os
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent
CACHE_HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve()
CACHE = CACHE_HOME / "octavia-ingress-lab"
VENV = CACHE / "venv"
SEED = CACHE / "seed"
LABS = CACHE / "labs"

KUBE_VERSIONS = {"1.34": "1.34.3", "1.18": "1.18.8"}
DEFAULT_KUBE = "1.34"  # its folder also holds etcd and kubectl
OCTAVIA_VERSIONS = {"current": "19.0.0", "pike": "1.0.4"}
DEFAULT_OCTAVIA = "current"
PIKE = CACHE / "pike"  # Python 2.7

API_HOST = "iaas-ctrl"
API_ADDRESS = "10.10.0.1"
API_PORTS = {"keystone": 5000, "octavia": 9876, "neutron": 9696, "barbican": 9311}
KUBE_ADDRESS = "10.10.0.2"
KUBE_URL = f"https://{KUBE_ADDRESS}:6443"
KUBE_TOKEN = "lab-admin-token"

NODE_CIDR = "10.0.0.0/20"  # nodes and VIPs
IPV6_CIDR = "fd00:10::/64"  # a second subnet of the same network
SECOND_CIDR = "10.1.0.0/22"  # another network, for nodes with two addresses
POD_CIDR = "10.244.0.0/16"
EXTERNAL_CIDR = "10.200.0.0/22"  # floating IPs
CLIENT_CIDR = "10.99.0.0/24"  # source addresses for test clients
CLIENT_ADDRESS = "10.99.0.1"  # the source of a client that picks none
CLIENT_CIDR_V6 = "fd00:99::/64"
CLIENT_ADDRESS_V6 = "fd00:99::1"

REGION = "RegionOne"
TENANT = "demo"  # both the user and the project
PASSWORD = "password"  # of every user


class LabError(Exception):
    """A failure to report without a traceback."""


def kube_bin(version: str = DEFAULT_KUBE) -> Path:
    return CACHE / f"kube-{version}" / "bin"
