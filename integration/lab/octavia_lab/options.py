"""The arguments of `lab up`."""

from dataclasses import dataclass

from .layout import DEFAULT_KUBE, DEFAULT_OCTAVIA

INGRESS_APIS = {  # by Kubernetes version; the first is the default
    "1.34": ["networking.k8s.io/v1"],
    "1.18": ["networking.k8s.io/v1beta1", "extensions/v1beta1"],
}


@dataclass(frozen=True)
class Options:
    kube: str = DEFAULT_KUBE
    octavia: str = DEFAULT_OCTAVIA
    ingress_api: str = INGRESS_APIS[DEFAULT_KUBE][0]
    nodes: int = 3
    create_delay: float = 0
    change_delay: float = 0
    token_ttl: int = 3600
