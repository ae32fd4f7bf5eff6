# shellcheck shell=bash
# What the packaging scripts share. Sourced from the repository's root.

# shellcheck disable=SC2034 # used by the scripts that source this one
NAME=octavia-ingress-controller
LAB=$PWD/integration/lab/lab

say() { printf '\n== %s\n' "$*"; }

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

crate_version() { sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml; }

# Puts helm, kubectl, promtool and the linters on PATH, and installs them the first time.
use_tools() {
  local cache=${XDG_CACHE_HOME:-$HOME/.cache}
  local tools=$cache/octavia-ingress-packaging/tools
  local pins=(kubernetes-helm=4.2.0 actionlint=1.7.12 cargo-deny=0.19.0 shellcheck=0.11.0)
  "$LAB" install
  if [[ ! -e $tools/.stamp || $(<"$tools/.stamp") != "${pins[*]}" ]]; then
    say "Installing ${pins[*]} and promtool"
    rm -rf "$tools"
    "$cache/octavia-ingress-lab/tools/bin/python" -I integration/lab/octavia_lab/conda.py "$tools" "${pins[@]}"
    unpack_promtool "$tools"
    echo "${pins[*]}" >"$tools/.stamp"
  fi
  PATH=$tools/bin:$cache/octavia-ingress-lab/kube-1.34/bin:$PATH
}

# conda-forge lacks promtool. Debian 12 has it in the server's package, which would start a server
# if it were installed.
unpack_promtool() (
  cd "$1" || exit
  as_root apt-get -q update
  package=$(apt-cache search --names-only '^promtool$' | cut -d' ' -f1)
  apt-get -q download "${package:-prometheus}"
  dpkg-deb --fsys-tarfile ./*.deb | tar -x -C bin --strip-components=3 ./usr/bin/promtool
  rm ./*.deb
)
