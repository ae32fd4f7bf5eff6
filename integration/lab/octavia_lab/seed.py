"""Run once by `lab install`: builds the databases and keys that every lab starts from."""

import sys
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_network
from pathlib import Path

from . import layout
from .client import Api, login, openstack
from .layout import API_HOST, API_PORTS, PASSWORD, REGION, TENANT
from .sandbox import Sandbox
from .system import run, write_json

CATALOG = {
    "load-balancer": ("octavia", f"http://{API_HOST}:{API_PORTS['octavia']}"),
    "network": ("neutron", f"http://{API_HOST}:{API_PORTS['neutron']}"),
    "key-manager": ("barbican", f"http://{API_HOST}:{API_PORTS['barbican']}"),
    "compute": ("nova", f"http://{API_HOST}:8774/v2.1"),  # nothing listens here
}
ROLES = {TENANT: ["member", "load-balancer_member", "creator"], "service": ["admin", "service"]}


def make_keys(keys: Path) -> None:
    """A CA, and the certificate of kube-apiserver, whose key also signs service accounts."""
    keys.mkdir()
    run(
        *"openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=octavia-lab-ca".split(),
        *("-keyout", keys / "ca.key", "-out", keys / "ca.crt"),
    )
    run(
        *"openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=kube-apiserver".split(),
        *("-CA", keys / "ca.crt", "-CAkey", keys / "ca.key"),
        *("-addext", f"subjectAltName=IP:{layout.KUBE_ADDRESS}"),
        *("-addext", "basicConstraints=CA:FALSE"),
        *("-keyout", keys / "kube.key", "-out", keys / "kube.crt"),
    )


def migrate() -> None:
    run(
        "mariadb",
        "-S",
        "/run/mysql.sock",
        stdin="".join(f"CREATE DATABASE {s};" for s in API_PORTS),
    )
    commands = [
        "neutron-db-manage --config-file /run/lab/etc/neutron.conf upgrade heads",
        "keystone-manage db_sync",
        "octavia-db-manage --config-file /run/lab/etc/octavia.conf upgrade head",
        "barbican-manage db upgrade",
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda command: run(*command.split()), commands))


def bootstrap_keystone() -> None:
    for command in ("fernet_setup", "credential_setup"):
        run("keystone-manage", command, "--keystone-user=root", "--keystone-group=root")
    url = f"http://{API_HOST}:{API_PORTS['keystone']}/v3"
    run(
        *("keystone-manage", "bootstrap", f"--bootstrap-password={PASSWORD}"),
        f"--bootstrap-region-id={REGION}",
        *(f"--bootstrap-{interface}-url={url}" for interface in ("public", "internal", "admin")),
    )


def create_identities() -> dict[str, str]:
    keystone = openstack("keystone", login("admin"))
    for kind, (name, url) in CATALOG.items():
        service = keystone.create("/v3/services", "service", type=kind, name=name)
        for interface in ("public", "internal"):
            where = {"interface": interface, "url": url, "region_id": REGION}
            keystone.create("/v3/endpoints", "endpoint", service_id=service["id"], **where)

    known = {role["name"]: role for role in keystone("GET", "/v3/roles")["roles"]}
    ids = {}
    for name, roles in ROLES.items():
        named = {"name": name, "domain_id": "default"}
        project = keystone.create("/v3/projects", "project", **named)["id"]
        user = keystone.create("/v3/users", "user", password=PASSWORD, **named)["id"]
        for role in roles:
            found = known.get(role) or keystone.create("/v3/roles", "role", name=role)
            keystone("PUT", f"/v3/projects/{project}/users/{user}/roles/{found['id']}")
        ids[name] = {"project_id": project, "user_id": user}
    return ids[TENANT]


def create_networks() -> dict[str, str]:
    """The tenant's networks are shared, so that each scenario can have a project of its own."""
    admin, tenant = openstack("neutron", login("admin")), openstack("neutron", login())

    def shared_network(name: str) -> str:
        network = tenant.create("/v2.0/networks", "network", name=name)["id"]
        admin("PUT", f"/v2.0/networks/{network}", {"network": {"shared": True}})
        return str(network)

    def subnet(owner: Api, network: str, name: str, cidr: str) -> str:
        fields = {"cidr": cidr, "ip_version": ip_network(cidr).version, "enable_dhcp": False}
        created = owner.create("/v2.0/subnets", "subnet", name=name, network_id=network, **fields)
        return str(created["id"])

    external = {"router:external": True}
    public = admin.create("/v2.0/networks", "network", name="public", **external)["id"]
    private, second = shared_network("private"), shared_network("second")
    ids = {
        "network_id": private,
        "subnet_id": subnet(tenant, private, "private", layout.NODE_CIDR),
        "ipv6_subnet_id": subnet(tenant, private, "private-v6", layout.IPV6_CIDR),
        "second_network_id": second,
        "second_subnet_id": subnet(tenant, second, "second", layout.SECOND_CIDR),
        "external_network_id": public,
        "external_subnet_id": subnet(admin, public, "public", layout.EXTERNAL_CIDR),
    }
    gateway = {"network_id": public}
    router = tenant.create("/v2.0/routers", "router", name="router", external_gateway_info=gateway)
    interface = {"subnet_id": ids["subnet_id"]}
    tenant("PUT", f"/v2.0/routers/{router['id']}/add_router_interface", interface)
    return ids | {"router_id": router["id"]}


def main(state: Path) -> None:
    sandbox = Sandbox(state)
    make_keys(state / "keys")
    run("mariadb-install-db", "--defaults-file=/run/lab/etc/mariadb.cnf", "--skip-test-db")
    sandbox.start_database()
    migrate()
    bootstrap_keystone()
    # Starting all four also compiles their modules, which keeps the first `up` quick.
    for server in API_PORTS:
        sandbox.start_python(server, "api", server)
    sandbox.wait_for_api("keystone")
    ids = create_identities()
    for server in API_PORTS:
        sandbox.wait_for_api(server)
    write_json(state / "ids.json", ids | create_networks())
    sandbox.servers["mariadb"].terminate()
    sandbox.servers["mariadb"].wait()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
