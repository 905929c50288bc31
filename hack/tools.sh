#!/bin/bash
# tools.sh TOOL...
#
# Installs each tool at its pinned version unless that is done, and prints the
# directory to put on PATH. It needs only Go.
set -euo pipefail
tools=${XDG_CACHE_HOME:-$HOME/.cache}/nri-cpupin/ci

# install_tool NAME VERSION GO_PACKAGE [CONDA_PACKAGE]
install_tool() {
  local name=$1 version=$2 go_package=$3 conda_package=${4:-}
  # Each has a directory of its own, since micromamba empties the one that it is given.
  local dir=$tools/$name-$version
  if [[ ! -x $dir/bin/$name && -n $conda_package ]] && command -v micromamba >/dev/null; then
    echo "Fetching $name $version..."
    rm -rf "$dir"
    micromamba create -y -q -p "$dir" --override-channels -c conda-forge "$conda_package=$version" || rm -rf "$dir"
  fi
  if [[ ! -x $dir/bin/$name ]]; then
    echo "Building $name $version, which can take a few minutes, once..."
    CGO_ENABLED=0 GOBIN=$dir/bin go install "$go_package@v$version"
  fi
  mkdir -p "$tools/bin"
  ln -sf "../$name-$version/bin/$name" "$tools/bin/$name"
}

for tool; do
  case $tool in
  apidiff) install_tool apidiff 0.0.0-20261211212107-2c960c75c82f golang.org/x/exp/cmd/apidiff ;;
  golangci-lint) install_tool golangci-lint 2.12.2 github.com/golangci/golangci-lint/v2/cmd/golangci-lint golangci-lint ;;
  helm) install_tool helm 4.2.0 helm.sh/helm/v4/cmd/helm kubernetes-helm ;;
  *)
    echo "usage: $0 [apidiff|golangci-lint|helm]..."
    exit 2
    ;;
  esac
done >&2
echo "$tools/bin"
