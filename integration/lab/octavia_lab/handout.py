"""What a controller or a test is given: a config file, a JSON of facts, an environment."""

import os
from pathlib import Path

from . import layout
from .layout import API_HOST, API_PORTS, PASSWORD, REGION, TENANT
from .system import read_json, write_json

AUTH_URL = f"http://{API_HOST}:{API_PORTS['keystone']}/v3"
CONFIG = """\
cluster-name: lab
kubernetes:
  kubeconfig: {state}/kubeconfig
openstack:
  auth-url: {auth_url}
  domain-name: Default
  username: {username}
  password: {password}
  project-id: "{project_id}"
  region: {region}
resolver:
  hosts:
    {api_host}: {api_address}
octavia:
  subnet-id: {subnet_id}
  floating-network-id: {external_network_id}
"""


def write(state: Path) -> None:
    def urls(host: str) -> dict[str, str]:
        return {server: f"http://{host}:{port}" for server, port in API_PORTS.items()}

    options = read_json(state / "options.json")
    info = {
        "name": state.name,
        "state": str(state),
        "config": str(state / "config.yaml"),
        "kubeconfig": str(state / "kubeconfig"),
        "kube_version": layout.KUBE_VERSIONS[options["kube"]],
        "octavia_version": layout.OCTAVIA_VERSIONS[options["octavia"]],
        "ingress_api": options["ingress_api"],
        "command": str(layout.SOURCE / "lab"),
        "kube_url": layout.KUBE_URL,
        "hosts": {API_HOST: layout.API_ADDRESS},
        "auth_url": AUTH_URL,
        "catalog_urls": urls(API_HOST),
        "direct_urls": urls(layout.API_ADDRESS),
        "access_logs": {server: str(state / f"logs/{server}.access.jsonl") for server in API_PORTS},
        "region": REGION,
        "username": TENANT,
        "password": PASSWORD,
        "project_name": TENANT,
        **read_json(state / "ids.json"),
        "node_cidr": layout.NODE_CIDR,
        "ipv6_cidr": layout.IPV6_CIDR,
        "second_cidr": layout.SECOND_CIDR,
        "pod_cidr": layout.POD_CIDR,
        "external_cidr": layout.EXTERNAL_CIDR,
        "client_cidr": layout.CLIENT_CIDR,
    }
    (state / "config.yaml").write_text(
        CONFIG.format(**info, api_host=API_HOST, api_address=layout.API_ADDRESS)
    )
    write_json(state / "info.json", info)  # last: its presence means that the lab is ready


def environment(state: Path) -> dict[str, str]:
    """The caller's environment, less its proxies and its own cloud, plus the lab."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("OS_", "KUBERNETES_")) and not name.lower().endswith("_proxy")
    }
    return inherited | {
        "PATH": f"{layout.kube_bin()}:{os.environ['PATH']}:/usr/sbin",
        "KUBECONFIG": str(state / "kubeconfig"),
        "KUBECACHEDIR": str(state / "kubectl-cache"),
        "LAB_NAME": state.name,
        "LAB_CONFIG": str(state / "config.yaml"),
        "LAB_INFO": str(state / "info.json"),
        "OS_AUTH_URL": AUTH_URL,
        "OS_IDENTITY_API_VERSION": "3",
        "OS_REGION_NAME": REGION,
        "OS_USERNAME": TENANT,
        "OS_PASSWORD": PASSWORD,
        "OS_PROJECT_NAME": TENANT,
        "OS_USER_DOMAIN_NAME": "Default",
        "OS_PROJECT_DOMAIN_NAME": "Default",
    }
