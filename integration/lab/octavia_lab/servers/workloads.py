"""Stands in for kube-proxy and the pods: answers HTTP with a JSON echo of the request.

One wildcard listener per nodePort, and one listener per EndpointSlice address and port.
"""

import asyncio
import ipaddress
import json
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from socket import socket
from typing import Any

from ..client import kubernetes
from ..layout import POD_CIDR, LabError
from ..options import Options
from ..system import add_address, read_json
from .listener import ANY, Listener, open_streams

STATE = Path("/run/lab")
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
Object = dict[str, Any]
Socket = tuple[str, int]


def watch(path: str, publish: Callable[[list[Object]], object]) -> None:
    """Calls `publish` with all objects at `path` after every change, forever."""
    kube = kubernetes(STATE)
    while True:
        try:
            listing = kube("GET", path)
            objects = {item["metadata"]["uid"]: item for item in listing["items"]}
            publish(list(objects.values()))
            since = listing["metadata"]["resourceVersion"]
            for line in kube.open(
                "GET", f"{path}?watch=1&timeoutSeconds=240&resourceVersion={since}"
            ):
                event = json.loads(line)
                if event["type"] == "ERROR":
                    break
                uid = event["object"]["metadata"]["uid"]
                objects[uid] = event["object"]
                if event["type"] == "DELETED":
                    del objects[uid]
                publish(list(objects.values()))
        except (OSError, HTTPException) as error:
            print(f"watch {path}: {error}")
            time.sleep(1)


def node_ports(services: list[Object]) -> dict[Socket, Object]:
    return {
        (ANY, port["nodePort"]): {
            "service": service["metadata"]["name"],
            "namespace": service["metadata"]["namespace"],
            "port": port["port"],
        }
        for service in services
        for port in service["spec"].get("ports", [])
        if port.get("nodePort") and port["protocol"] == "TCP"
    }


def pod_ports(slices: list[Object]) -> dict[Socket, Object]:
    pods = ipaddress.ip_network(POD_CIDR)
    return {
        (address, port["port"]): {
            "service": item["metadata"].get("labels", {}).get("kubernetes.io/service-name"),
            "namespace": item["metadata"]["namespace"],
            "port": port["port"],
            # v1beta1, which Kubernetes 1.18 serves, has the node only under `topology`.
            "node": endpoint.get("nodeName")
            or endpoint.get("topology", {}).get("kubernetes.io/hostname"),
        }
        for item in slices
        if item["addressType"] == "IPv4"
        for endpoint in item.get("endpoints") or []
        for address in endpoint["addresses"]
        if ipaddress.ip_address(address) in pods
        for port in item.get("ports") or []
        if port.get("port") and port["protocol"] == "TCP"
    }


async def read_request(reader: asyncio.StreamReader) -> Object:
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
    method, path, _version = first.split(" ")
    headers: dict[str, str] = {}
    for line in lines:
        name, _, value = line.partition(":")
        name, value = name.lower(), value.strip()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    if headers.get("transfer-encoding") == "chunked":
        while size := int(await reader.readline(), 16):
            await reader.readexactly(size + 2)
        await reader.readline()
    else:
        await reader.readexactly(int(headers.get("content-length", 0)))
    return {"method": method, "path": path, "host": headers.get("host"), "headers": headers}


class Workloads:
    def __init__(self) -> None:
        self.objects: dict[str, list[Object]] = {"nodes": [], "services": [], "slices": []}
        self.changed = asyncio.Event()
        self.nodes: dict[str, str] = {}  # name by address
        self.backends: dict[Socket, Object] = {}
        self.listeners: dict[Socket, Listener] = {}
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(STATE / "keys/kube.crt", STATE / "keys/kube.key")  # any will do

    def follow(self, kind: str, path: str) -> None:
        loop = asyncio.get_running_loop()

        def publish(objects: list[Object]) -> None:
            self.objects[kind] = objects
            loop.call_soon_threadsafe(self.changed.set)

        threading.Thread(target=watch, args=(path, publish), daemon=True).start()

    async def sync(self) -> None:
        known = self.nodes
        self.nodes = {
            address["address"]: node["metadata"]["name"]
            for node in self.objects["nodes"]
            for address in node["status"].get("addresses", [])
            if address["type"].endswith("IP")
        }
        if joined := self.nodes.keys() - known.keys():
            with suppress(LabError):  # a test's malformed address; the others are added
                add_address(*joined)
        self.backends = node_ports(self.objects["services"]) | pod_ports(self.objects["slices"])
        for place in self.listeners.keys() - self.backends.keys():
            self.listeners.pop(place).close()
        for place in self.backends.keys() - self.listeners.keys():
            try:
                self.listeners[place] = Listener(*place, self.serve)
            except OSError as error:
                print(f"cannot listen on {place}: {error}")

    def backend(self, address: str, port: int) -> Object | None:
        if address in self.nodes and (found := self.backends.get((ANY, port))):
            return {**found, "node": self.nodes[address]}
        return self.backends.get((address, port))

    async def serve(self, connection: socket) -> None:
        address, port = connection.getsockname()[:2]
        address = address.removeprefix("::ffff:")
        writer = None
        try:
            reader, writer, wrapping = await open_streams(connection, self.tls)
            while True:
                request = await read_request(reader)
                # Per request: a kept-alive connection must not outlive its Service or Node.
                if not (backend := self.backend(address, port)):
                    break
                body = (
                    json.dumps({**backend, "address": address, **wrapping, **request}).encode()
                    + b"\n"
                )
                writer.write(HEAD % len(body) + (b"" if request["method"] == "HEAD" else body))
                await writer.drain()
        except (OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            pass  # a TCP health check, a closed connection, or not HTTP
        finally:
            (writer or connection).close()


async def main() -> None:
    old = Options(**read_json(STATE / "options.json")).kube == "1.18"
    workloads = Workloads()
    workloads.follow("nodes", "/api/v1/nodes")
    workloads.follow("services", "/api/v1/services")
    workloads.follow(
        "slices", f"/apis/discovery.k8s.io/{'v1beta1' if old else 'v1'}/endpointslices"
    )
    while await workloads.changed.wait():
        workloads.changed.clear()
        await workloads.sync()


if __name__ == "__main__":
    asyncio.run(main())
