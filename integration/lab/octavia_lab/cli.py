"""The command line."""

import argparse
import os
import sys
from dataclasses import fields

from . import nodes
from .install import install
from .layout import KUBE_VERSIONS, LABS, OCTAVIA_VERSIONS, LabError
from .lifecycle import Lab
from .options import INGRESS_APIS, Options


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="lab", description="Real Kubernetes and OpenStack APIs.")
    commands = root.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.add_argument("--name", default=os.environ.get("LAB_NAME", "default"), help="which lab")
        return sub

    def versions(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("--kube", choices=KUBE_VERSIONS, default=Options.kube)
        sub.add_argument("--octavia", choices=OCTAVIA_VERSIONS, default=Options.octavia)

    versions(commands.add_parser("install", help="install the servers and prepare their databases"))

    sub = command("up", "start a fresh lab, installing first if need be")
    versions(sub)
    sub.add_argument("--ingress-api", metavar="GROUP/VERSION", help="the newest one to serve")
    sub.add_argument("--nodes", type=int, default=Options.nodes, metavar="K")
    sub.add_argument("--create-delay", type=float, default=0, metavar="S", help="per load balancer")
    sub.add_argument("--change-delay", type=float, default=0, metavar="S", help="per other change")
    sub.add_argument("--token-ttl", type=int, default=Options.token_ttl, metavar="S")

    sub = command("exec", "run a command in the lab's network")
    sub.add_argument("--resolve", action="store_true", help="let the name iaas-ctrl resolve")
    sub.add_argument("--service-account", metavar="NAMESPACE/NAME", help="run as in a pod")
    sub.add_argument("argv", nargs=argparse.REMAINDER, metavar="CMD")

    actions = command("node", "add or remove nodes").add_subparsers(dest="action", required=True)
    sub = actions.add_parser("add")
    sub.add_argument("count", type=int, nargs="?", default=1)
    sub.add_argument("--label", action="append", default=[], metavar="KEY=VALUE")
    sub.add_argument("--subnet", action="append", choices=nodes.SUBNETS, help="one address on each")
    actions.add_parser("remove").add_argument("node")

    command("apiserver", "stop or start kube-apiserver").add_argument(
        "action", choices=["stop", "start"]
    )
    command("sql", "run a statement on Octavia's database").add_argument("statement")
    command("status", "show the servers; fails unless all run").add_argument(
        "--all", action="store_true"
    )
    command("down", "stop the lab").add_argument("--all", action="store_true")
    return root


def dispatch(args: argparse.Namespace) -> int:
    if args.command == "install":
        install(args.kube, args.octavia)
        return 0
    lab = Lab(args.name)
    chosen = [Lab(path.name) for path in sorted(LABS.glob("*"))] if vars(args).get("all") else [lab]
    match args.command:
        case "up":
            served = INGRESS_APIS[args.kube]
            args.ingress_api = args.ingress_api or served[0]
            if args.ingress_api not in served:
                raise LabError(f"Kubernetes {args.kube} serves Ingresses as {' or '.join(served)}")
            lab.up(Options(**{field.name: getattr(args, field.name) for field in fields(Options)}))
        case "exec":
            argv = args.argv[1:] if args.argv[:1] == ["--"] else args.argv
            lab.exec(argv or ["bash"], args.resolve, args.service_account)
        case "node":
            lab.enter()
            if args.action == "add":
                labels = dict(label.partition("=")[::2] for label in args.label)
                print(
                    *nodes.add(lab.state, args.count, labels, args.subnet or ["private"]), sep="\n"
                )
            else:
                nodes.remove(lab.state, args.node)
        case "apiserver":
            lab.set_apiserver(running=args.action == "start")
        case "sql":
            print(lab.sql(args.statement), end="")
        case "status":
            return 0 if all([each.status() for each in chosen]) else 1
        case "down":
            for each in chosen:
                each.down()
    return 0


def main() -> int:
    args = parser().parse_args()
    try:
        return dispatch(args)
    except (LabError, OSError) as error:
        print(f"lab: {error}", file=sys.stderr)
        return 1
