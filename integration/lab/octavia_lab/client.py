"""Minimal JSON clients for the lab's own calls, logged as User-Agent `octavia-lab`."""

import json
import ssl
from http.client import HTTPResponse
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from .layout import API_ADDRESS, API_PORTS, KUBE_TOKEN, KUBE_URL, PASSWORD, TENANT


class ApiError(OSError):
    def __init__(self, call: str, status: int, body: str) -> None:
        super().__init__(f"{call}: {status} {body[:600]}")
        self.status = status


class Api:
    def __init__(
        self, url: str, headers: dict[str, str], tls: ssl.SSLContext | None = None
    ) -> None:
        self.url = url
        self.headers = {
            "User-Agent": "octavia-lab",
            "Accept": "application/json",
            "Content-Type": "application/json",
            **headers,
        }
        # An empty context, as loading the system's certificates is slow.
        tls = tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.opener = build_opener(ProxyHandler({}), HTTPSHandler(context=tls))

    def open(self, method: str, path: str, body: Any = None) -> HTTPResponse:
        data = None if body is None else json.dumps(body).encode()
        request = Request(self.url + path, data, self.headers, method=method)
        try:
            response: HTTPResponse = self.opener.open(request, timeout=300)
        except HTTPError as error:
            raise ApiError(f"{method} {path}", error.code, error.read().decode()) from None
        return response

    def __call__(self, method: str, path: str, body: Any = None) -> Any:
        with self.open(method, path, body) as response:
            return json.loads(response.read() or "null")

    def create(self, path: str, kind: str, **fields: Any) -> Any:
        """POSTs in OpenStack's envelope and unwraps the answer."""
        return self("POST", path, {kind: fields})[kind]


def kubernetes(state: Path) -> Api:
    tls = ssl.create_default_context(cafile=state / "keys/ca.crt")
    return Api(KUBE_URL, {"Authorization": f"Bearer {KUBE_TOKEN}"}, tls)


def openstack(server: str, token: str = "") -> Api:
    headers = {"X-Auth-Token": token} if token else {}
    return Api(f"http://{API_ADDRESS}:{API_PORTS[server]}", headers)


def login(user: str = TENANT) -> str:
    """Returns a token for the project that is named like the user."""
    named = {"name": user, "domain": {"id": "default"}}
    identity = {"methods": ["password"], "password": {"user": {**named, "password": PASSWORD}}}
    body = {"auth": {"identity": identity, "scope": {"project": named}}}
    with openstack("keystone").open("POST", "/v3/auth/tokens", body) as response:
        return response.headers["X-Subject-Token"]
