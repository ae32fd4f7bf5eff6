#!/usr/bin/env bash
# `make demo`: a lab, the controller, one Ingress and one request. `make demo-stop` ends it.
set -euo pipefail
cd "$(dirname "$0")/.."
lab=integration/lab/lab

heading() { printf '\n== %s\n' "$*"; }
show() { printf '\n$ %s\n' "$*"; "$@"; }

inside() {
    state=$(dirname "$LAB_INFO")
    log=$state/logs/controller.log
    heading "Starting the controller"
    setsid "$1" --config "$LAB_CONFIG" </dev/null >"$log" 2>&1 &
    echo $! >"$state/controller.pid"

    show kubectl apply -f examples/ping.yaml
    address='{.status.loadBalancer.ingress[0].ip}'
    if ! kubectl wait ingress/ping --for "jsonpath=$address" --timeout 180s; then
        cat "$log"
        exit 1
    fi
    show kubectl get ing
    show kubectl events --for ingress/ping
    show curl -sS --fail -H Host:api.sample.com "http://$(kubectl get ing ping -o "jsonpath=$address")/ping"
    cat <<END

The lab and the controller keep running. The address answers only inside the lab.
  A shell with kubectl and curl:  $lab exec --name demo
  Add a node:                     $lab node --name demo add
  The controller's log:           $log
  Stop everything:                make demo-stop
END
}

stop_controller() {
    pid=$(cat "$(dirname "$LAB_INFO")/controller.pid" 2>/dev/null) || return 0
    # If the controller has ended, its id may be another process's by now.
    if grep -qsF "$LAB_CONFIG" "/proc/$pid/cmdline"; then kill "$pid"; fi
}

stop() {
    $lab exec --name demo -- integration/demo.sh stop_controller 2>/dev/null || true
    $lab down --name demo
}

start() {
    heading "Installing the lab (a few minutes, the first time)"
    $lab install
    heading "Building the controller"
    binary=$(cargo build --locked --message-format json-render-diagnostics |
        sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
    heading "Starting Kubernetes and OpenStack"
    stop
    $lab up --name demo
    $lab exec --name demo -- integration/demo.sh inside "$binary"
}

"${@:-start}"
