"""Octavia's real worker, fed by a pipe instead of a message broker."""

import gc
import logging
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterable
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from octavia.api import app as octavia_app
from octavia.common import rpc, service
from octavia.db import base_models
from oslo_serialization import jsonutils

from ..system import read_json

ARGV = ["octavia", "--config-file", "/run/lab/etc/octavia.conf"]
LOG = logging.getLogger(__name__)
Job = tuple[str, str, float]  # a method, its arguments as JSON, and its delay in seconds


class Outbox(threading.local):
    """Stands in for the RPC client of the amphora provider."""

    def __init__(self) -> None:
        self.jobs: list[tuple[str, str]] = []

    def cast(self, _context: Any, method: str, **arguments: Any) -> None:
        self.jobs.append((method, jsonutils.dumps(arguments)))


def delay_of(method: str, project_id: str) -> float:
    """Reads the project's delays, or else the lab's, each time, so that a test can change them."""
    try:
        delays = read_json(Path(f"/run/lab/delays-{project_id}.json"))
    except FileNotFoundError:
        delays = read_json(Path("/run/lab/options.json"))
    return float(delays["create_delay" if method == "create_load_balancer" else "change_delay"])


def api_with_worker() -> WSGIApplication:
    # Forking here, before any thread or connection exists, saves importing Octavia twice.
    context = multiprocessing.get_context("fork")
    queue: SimpleQueue[Job] = context.SimpleQueue()
    worker = context.Process(target=work, args=(queue,), daemon=True)
    worker.start()

    def die_with_worker() -> None:  # rather than leave everything PENDING in silence
        worker.join()
        os._exit(1)

    threading.Thread(target=die_with_worker, daemon=True).start()

    outbox = Outbox()
    rpc.get_client = lambda *_args, **_kwargs: outbox
    api: WSGIApplication = octavia_app.setup_app(argv=ARGV)

    def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # The API casts before it commits, and a worker that comes too early sleeps a
        # second. Holding jobs until the request ends takes that noise out of timings.
        try:
            return api(environ, start_response)
        finally:
            while outbox.jobs:
                method, arguments = outbox.jobs.pop(0)
                queue.put((method, arguments, delay_of(method, environ["HTTP_X_PROJECT_ID"])))

    return app


def nothing_to_plug(self: Any, loadbalancer: Any, amphora: Any, availability_zone: Any) -> Any:
    """Every member is reachable already. Taskflow passes the arguments by these names."""
    nothing: dict[str, Any] = dict.fromkeys(
        ("add_nics", "delete_nics", "add_subnets", "delete_subnets"), []
    )
    return {"amphora_id": amphora["id"], "compute_id": amphora["compute_id"], **nothing}


def sign_once(sign: Callable[[Any, str], str]) -> Callable[[Any, str], str]:
    """Gives every amphora the same certificate, which is costly to make and never read."""
    signed: list[str] = []

    def execute(self: Any, amphora_id: str) -> str:
        if not signed:
            signed.append(sign(self, amphora_id))
        return signed[0]

    return execute


def join_tags() -> None:
    """Loads each object's tags in the object's own query, which saves a third of the queries.

    The API does not do this, because its SELECT FOR UPDATE would then lock the tags too.
    """
    for mapper in base_models.BASE.registry.mappers:
        if tags := mapper._props.get("_tags"):
            tags.strategy_key = (("lazy", "joined"),)


def work(queue: "SimpleQueue[Job]") -> None:
    join_tags()
    service.prepare_service(ARGV)
    # These read the configuration as they are imported.
    from octavia.controller.queue.v2.endpoints import Endpoints
    from octavia.controller.worker.v2.tasks.cert_task import GenerateServerPEMTask
    from octavia.controller.worker.v2.tasks.network_tasks import CalculateAmphoraDelta

    from . import health

    CalculateAmphoraDelta.execute = nothing_to_plug
    GenerateServerPEMTask.execute = sign_once(GenerateServerPEMTask.execute)
    endpoints = Endpoints()
    gc.freeze()
    gc.enable()
    threading.Thread(target=health.report_forever, daemon=True).start()
    Path("/run/worker.ready").touch()

    def perform(method: str, arguments: dict[str, Any]) -> None:
        began = time.monotonic()
        try:
            getattr(endpoints, method)({}, **arguments)
        except Exception:
            LOG.exception("%s failed", method)
        health.resend(changed_since=began)

    while True:
        method, arguments, delay = queue.get()
        threading.Timer(delay, perform, (method, jsonutils.loads(arguments))).start()
