"""The Kubernetes control plane."""

import signal
from pathlib import Path

from .client import kubernetes
from .layout import KUBE_ADDRESS, KUBE_TOKEN, KUBE_URL, kube_bin
from .options import Options
from .sandbox import Sandbox
from .system import write_json

# What `lab apiserver` sends to the lab's first process.
STOP, START = signal.SIGUSR1, signal.SIGUSR2
# No node lifecycle controller: without kubelets it would mark every Node as not ready.
CONTROLLERS = [
    "clusterrole-aggregation",
    "endpoint",
    "endpointslice",
    "garbagecollector",
    "namespace",
    "serviceaccount",
    "serviceaccount-token",
]


def is_ready(state: Path) -> bool:
    try:
        return bool(kubernetes(state).open("GET", "/readyz").read())
    except OSError:
        return False


def start_etcd(sandbox: Sandbox) -> None:
    sandbox.start("etcd", kube_bin() / "etcd", "--data-dir=/run/etcd")


def start_apiserver(sandbox: Sandbox, options: Options) -> None:
    state, keys, version = sandbox.state, sandbox.state / "keys", options.kube
    only_extensions = options.ingress_api == "extensions/v1beta1"
    (state / "tokens.csv").write_text(f"{KUBE_TOKEN},admin,admin,system:masters\n")
    cluster = {"server": KUBE_URL, "certificate-authority": str(keys / "ca.crt")}
    write_json(
        state / "kubeconfig",
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": KUBE_TOKEN}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
            "current-context": "lab",
        },
    )
    sandbox.start(
        "kube-apiserver",
        kube_bin(version) / "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        f"--bind-address={KUBE_ADDRESS}",
        f"--advertise-address={KUBE_ADDRESS}",
        f"--tls-cert-file={keys}/kube.crt",
        f"--tls-private-key-file={keys}/kube.key",
        f"--token-auth-file={state}/tokens.csv",
        "--authorization-mode=RBAC",
        f"--service-account-issuer={KUBE_URL}",
        f"--service-account-key-file={keys}/kube.key",
        f"--service-account-signing-key-file={keys}/kube.key",
        "--service-cluster-ip-range=10.96.0.0/16",
        # Nothing would ever lift the not-ready taint that this plugin puts on new Nodes.
        "--disable-admission-plugins=TaintNodesByCondition",
        *(["--runtime-config=networking.k8s.io/v1beta1=false"] if only_extensions else []),
        *(["--insecure-port=0"] if version == "1.18" else []),
    )


def start_controllers(sandbox: Sandbox, version: str) -> None:
    """Waits for the API server, then starts the few controllers that tests rely on."""
    kube, keys = kubernetes(sandbox.state), sandbox.state / "keys"
    sandbox.wait_for("kube-apiserver", lambda: is_ready(sandbox.state))
    sandbox.start(
        "kube-controller-manager",
        kube_bin(version) / "kube-controller-manager",
        f"--kubeconfig={sandbox.state}/kubeconfig",
        f"--controllers={','.join(CONTROLLERS)}",
        f"--service-account-private-key-file={keys}/kube.key",
        f"--root-ca-file={keys}/ca.crt",
        "--leader-elect=false",
        "--secure-port=0",
        *(["--port=0"] if version == "1.18" else []),
    )
    account = "/api/v1/namespaces/default/serviceaccounts/default"
    sandbox.wait_for("the default service account", lambda: kube("GET", account))
