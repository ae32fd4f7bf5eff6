"""Octavia 1.0.4's API and worker in one process, as the lab's load balancer service. Python 2.7.

Only the message queue is replaced, and the drivers by those of drivers.py.
"""

import _strptime  # noqa: F401  Python 2 imports it on first use, which is not thread-safe
import gc
import json
import logging
import os
import subprocess
import sys
import threading
import time
from SocketServer import ThreadingMixIn
from wsgiref import simple_server

import pymysql
from octavia.api import app as octavia_app
from oslo_db.sqlalchemy import engines

ADDRESS = ("10.10.0.1", 9876)
CONFIG = "/run/lab/etc/pike.conf"
FLOWS_AT_ONCE = 16
KINDS = ("load_balancer", "listener", "pool", "member", "health_monitor", "l7policy", "l7rule")
LOG = logging.getLogger("pike")
REQUEST = threading.local()  # holds the WSGI environment of the request that a thread serves


def prepare_database():
    """Runs Pike's own migrations; the lab's seed holds only the current schema."""
    database = pymysql.connect(unix_socket="/run/mysql.sock", user="root")
    database.cursor().execute("CREATE DATABASE pike")
    database.close()
    manage = os.path.join(os.path.dirname(sys.executable), "octavia-db-manage")
    subprocess.check_call([sys.executable, manage, "--config-file", CONFIG, "upgrade", "head"])


def delay_of(method):
    """Reads the project's delays, or else the lab's, each time, so that a test can change them."""
    try:
        source = open("/run/lab/delays-%s.json" % REQUEST.environ["HTTP_X_PROJECT_ID"])
    except IOError:
        source = open("/run/lab/options.json")
    with source:
        options = json.load(source)
    return options["create_delay" if method == "create_load_balancer" else "change_delay"]


def with_access_log(app, path):
    """Writes the same records as octavia_lab/servers/api.py."""
    log = open(path, "ab", 0)

    def logged(environ, start_response):
        REQUEST.environ = environ
        entry = {
            "time": time.time(),
            "method": environ["REQUEST_METHOD"],
            "path": environ["REQUEST_URI"],
            "user_agent": environ.get("HTTP_USER_AGENT", ""),
        }

        def start(status, *args):
            entry["user_id"] = environ.get("HTTP_X_USER_ID")
            entry["project_id"] = environ.get("HTTP_X_PROJECT_ID")
            entry["status"] = int(status[:3])
            entry["ms"] = round((time.time() - entry["time"]) * 1000, 1)
            log.write(json.dumps(entry, encoding="latin-1") + "\n")
            return start_response(status, *args)

        return app(environ, start)

    return logged


def with_rollback(app):
    """Some refused POSTs abandon a transaction that locks the project until it is collected.

    A busy server collects soon. An idle lab would block the project's next create for minutes.
    """

    def collected(environ, start_response):
        def start(status, *args):
            environ["lab.refused"] = not status.startswith("2")
            return start_response(status, *args)

        body = app(environ, start)
        if environ["REQUEST_METHOD"] == "POST" and environ.get("lab.refused"):
            gc.collect()
        return body

    return collected


class Queue(object):
    """Stands in for the message queue between the API and the worker."""

    def __init__(self):
        # Both modules need the configuration loaded first.
        from octavia.api.handlers.queue.producer import ProducerHandler
        from octavia.controller.queue.endpoint import Endpoint

        self.turn = threading.Semaphore(FLOWS_AT_ONCE)
        self.worker = Endpoint()
        for kind in KINDS:
            getattr(ProducerHandler, kind).client = self

    def cast(self, context, method, **arguments):
        message = (context, method, json.dumps(arguments))
        threading.Timer(delay_of(method), self.perform, message).start()

    def perform(self, context, method, arguments):
        try:
            with self.turn:
                getattr(self.worker, method)(context, **json.loads(arguments))
        except Exception:
            LOG.exception("%s failed", method)


class Server(ThreadingMixIn, simple_server.WSGIServer):
    daemon_threads = True
    request_queue_size = 128


class Request(simple_server.WSGIRequestHandler):
    def address_string(self):
        return self.client_address[0]  # no reverse DNS look-up

    def get_environ(self):
        return dict(simple_server.WSGIRequestHandler.get_environ(self), REQUEST_URI=self.path)

    def log_request(self, code="-", size="-"):
        """The access log has it."""


def main():
    # Threads switch only when one blocks. A switch inside SQLAlchemy's garbage collection
    # callback drops a row from another thread's session, and that request fails with a 500.
    sys.setcheckinterval(2**31 - 1)
    # The database never restarts, so the ping before each query would only cost CPU.
    engines._connect_ping_listener = lambda connection, branch: None
    prepare_database()
    app = octavia_app.setup_app(argv=["pike", "--config-file", CONFIG])
    import drivers  # needs the configuration loaded first

    drivers.register()
    Queue()
    server = Server(ADDRESS, Request)
    server.set_app(with_access_log(with_rollback(app), "/run/lab/logs/octavia.access.jsonl"))
    open("/run/worker.ready", "w").close()
    server.serve_forever()


if __name__ == "__main__":
    main()
