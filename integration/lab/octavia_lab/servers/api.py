"""Serves one OpenStack API, and writes its access log."""

import gc
import json
import sys
import time
from collections.abc import Iterable
from importlib import import_module
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from cheroot.wsgi import Server

from ..layout import API_ADDRESS, API_PORTS
from . import speedups


def load(server: str) -> Any:
    if server == "octavia":
        from .worker import api_with_worker

        return api_with_worker()
    if server == "barbican":  # its own WSGI module insists on /etc/barbican
        from paste.deploy import loadapp

        return loadapp("config:/run/venv/etc/barbican/barbican-api-paste.ini")
    return import_module(f"{server}.wsgi.api").application


def with_access_log(app: WSGIApplication, path: str) -> WSGIApplication:
    """One JSON object per request, written before the client gets the answer."""
    log = open(path, "ab", buffering=0)

    def logged(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        entry = {
            "time": time.time(),
            "method": environ["REQUEST_METHOD"],
            "path": environ["REQUEST_URI"],
            "user_agent": environ.get("HTTP_USER_AGENT", ""),
        }

        def start(status: str, *args: Any) -> Any:
            # Set on the way in by Keystone's middleware, if the token was good.
            entry["user_id"] = environ.get("HTTP_X_USER_ID")
            entry["project_id"] = environ.get("HTTP_X_PROJECT_ID")
            entry["status"] = int(status[:3])
            entry["ms"] = round((time.time() - entry["time"]) * 1000, 1)
            log.write(json.dumps(entry).encode() + b"\n")
            return start_response(status, *args)

        return app(environ, start)

    return logged


def main() -> None:
    name = sys.argv.pop(1)  # the servers parse what is left
    # Keeping the collector away from the imported code saves much CPU, at start and after.
    gc.disable()
    gc.set_threshold(20_000)
    speedups.apply()
    app = with_access_log(load(name), f"/run/lab/logs/{name}.access.jsonl")
    gc.freeze()
    gc.enable()
    server = Server((API_ADDRESS, API_PORTS[name]), app, numthreads=100, request_queue_size=512)
    server.timeout = 300  # idle keep-alive connections
    server.keep_alive_conn_limit = 512
    server.safe_start()


if __name__ == "__main__":
    main()
