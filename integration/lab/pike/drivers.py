"""Pike's production network and amphora drivers, less the virtual machine. Python 2.7.

Pike's own code makes and deletes the VIP port and renders haproxy.cfg. As on its
amphorae, each listener has an HAProxy process of its own.
"""

import os
import shutil
import signal
import subprocess

import pkg_resources
from octavia.amphorae.drivers.haproxy import rest_api_driver
from octavia.common import data_models
from octavia.controller.worker.tasks import network_tasks
from octavia.network.drivers.neutron import allowed_address_pairs

ROOT = "/run/lab/amphorae"  # base_path in etc/pike.conf
CLIENT_ADDRESSES = {"-4": "10.99.0.1", "-6": "fd00:99::1"}  # as in octavia_lab/layout.py
MAX_CONNECTIONS = "4096"
PROXIES = {}  # by amphora id, then by listener id


def register():
    """Adds the entry points that etc/pike.conf selects."""
    octavia = pkg_resources.get_distribution("octavia")
    for kind, driver in (("amphora", AmphoraDriver), ("network", NetworkDriver)):
        entry = pkg_resources.EntryPoint("lab", __name__, [driver.__name__], dist=octavia)
        octavia.get_entry_map("octavia.%s.drivers" % kind)["lab"] = entry
    # Every member is reachable already. Taskflow passes the argument by this name.
    network_tasks.CalculateDelta.execute = lambda self, loadbalancer: {}


def run(*argv):
    try:
        subprocess.check_output(argv, stderr=subprocess.STDOUT, close_fds=True)
    except subprocess.CalledProcessError as error:
        raise RuntimeError("`%s` failed:\n%s" % (" ".join(argv), error.output))


def family(vip):
    return "-6" if ":" in vip.ip_address else "-4"


class Proxy(object):
    """One listener's HAProxy."""

    def __init__(self, listener_id):
        self.folder = os.path.join(ROOT, listener_id)
        self.pid = None
        if not os.path.isdir(self.folder):
            os.makedirs(self.folder)

    def path(self, name):
        return os.path.join(self.folder, name)

    def write(self, name, text):
        with open(self.path(name), "wb") as out:
            out.write(text.encode("utf-8"))

    def reload(self):
        """Starts HAProxy, or hands the listening socket to a new one so no request is lost."""
        handover = self.path("handover.sock")
        extra = "global\n  nbthread 1\n  stats socket %s level admin expose-fd listeners\n"
        self.write("lab.cfg", extra % handover)
        argv = ["-n", MAX_CONNECTIONS, "-p", self.path("pid")]
        argv += ["-f", self.path("lab.cfg"), "-f", self.path("haproxy.cfg")]
        if self.pid:
            argv += ["-x", handover, "-sf", str(self.pid)]
        run("haproxy", *argv)
        with open(self.path("pid")) as source:
            self.pid = int(source.read())

    def destroy(self):
        try:
            if self.pid:
                os.kill(self.pid, signal.SIGTERM)
            os.unlink(self.folder + ".sock")
        except OSError:
            pass  # it has ended already, or never started
        shutil.rmtree(self.folder, ignore_errors=True)


class LocalAmphora(object):
    """The methods of Pike's amphora REST client that TCP and HTTP listeners need."""

    def upload_config(self, amp, listener_id, config):
        proxies = PROXIES[amp.id]
        if listener_id not in proxies:
            proxies[listener_id] = Proxy(listener_id)
        proxies[listener_id].write("haproxy.cfg", config)

    def reload_listener(self, amp, listener_id):
        PROXIES[amp.id][listener_id].reload()

    start_listener = reload_listener

    def delete_listener(self, amp, listener_id):
        proxy = PROXIES[amp.id].pop(listener_id, None)
        if proxy:
            proxy.destroy()


class AmphoraDriver(rest_api_driver.HaproxyAmphoraLoadBalancerDriver):
    def __init__(self):
        super(AmphoraDriver, self).__init__()
        self.client = LocalAmphora()
        # Nothing listens there. The default, /dev/log, is the machine's own syslog.
        self.jinja.log_http = self.jinja.log_server = "/run/haproxy.log"

    def post_vip_plug(self, amphora, load_balancer, amphorae_network_config):
        """`NetworkDriver.plug_vip` has done it."""


class NetworkDriver(allowed_address_pairs.AllowedAddressPairsDriver):
    """The production driver for the VIP port, less the amphora's ports and security group."""

    def _check_extension_enabled(self, extension_alias):
        return extension_alias == "allowed-address-pairs"  # not security-group

    def _filter_amphora(self, amp):
        return False  # so `deallocate_vip` looks for no ports of theirs

    def update_vip(self, load_balancer):
        """Would set security group rules."""

    def get_network_configs(self, loadbalancer):
        return {}

    def plug_vip(self, load_balancer, vip):
        source = CLIENT_ADDRESSES[family(vip)]
        run("ip", "route", "replace", "local", vip.ip_address, "dev", "lo", "src", source)
        addresses = {"vrrp_ip": vip.ip_address, "ha_ip": vip.ip_address, "ha_port_id": vip.port_id}
        for amphora in load_balancer.amphorae:
            PROXIES[amphora.id] = {}
        return [
            data_models.Amphora(id=amphora.id, compute_id=amphora.compute_id, **addresses)
            for amphora in load_balancer.amphorae
        ]

    def unplug_vip(self, load_balancer, vip):
        """Comes before the port's deletion, so no other load balancer has the address yet."""
        for amphora in load_balancer.amphorae:
            for proxy in PROXIES.pop(amphora.id, {}).values():
                proxy.destroy()
        run("ip", family(vip), "route", "flush", "table", "local", "exact", vip.ip_address)
