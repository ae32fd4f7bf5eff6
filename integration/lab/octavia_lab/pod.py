"""What a pod is given to reach the API server: service account files and two variables."""

import os
import shutil
from pathlib import Path

from .client import kubernetes
from .layout import KUBE_ADDRESS, LabError

MOUNT = """mount -t tmpfs tmpfs /run && mkdir -p /var/run/secrets/kubernetes.io &&
ln -s "$0" /var/run/secrets/kubernetes.io/serviceaccount && exec "$@"
"""


def wrap(
    state: Path, account: str, argv: list[str], env: dict[str, str]
) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run `argv` as `account`, with no other credentials."""
    namespace, _, name = account.partition("/")
    if not name:
        raise LabError(f"bad service account {account!r}: write NAMESPACE/NAME")
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
    answer = kubernetes(state)("POST", path, {"spec": {"expirationSeconds": 86400}})
    files = state / "service-accounts" / namespace / name
    files.mkdir(parents=True, exist_ok=True)
    draft = files / f"token.{os.getpid()}"  # another replica may be reading the token
    draft.write_text(answer["status"]["token"])
    draft.replace(files / "token")
    if not (files / "ca.crt").exists():
        (files / "namespace").write_text(namespace)
        shutil.copy(state / "keys/ca.crt", files)
    env = {key: value for key, value in env.items() if not key.startswith(("OS_", "KUBECONFIG"))}
    env |= {"KUBERNETES_SERVICE_HOST": KUBE_ADDRESS, "KUBERNETES_SERVICE_PORT": "6443"}
    return ["unshare", "--mount", "sh", "-c", MOUNT, str(files), *argv], env
