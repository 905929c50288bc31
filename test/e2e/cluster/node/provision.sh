#!/bin/bash
# provision.sh RUNTIME KUBELET_PORT: runs on the node, and starts its runtime and kubelet.
set -euo pipefail
runtime=$1 port=$2
cd "$(dirname "$0")"

install -D -m 644 cni.conflist /etc/cni/net.d/10-e2e.conflist
install -D -m 644 kubelet.yaml /var/lib/kubelet/config.yaml
echo "port: $port" >>/var/lib/kubelet/config.yaml
install -D -m 644 kubelet-reservation.conf /etc/kubernetes/kubelet.conf.d/10-reservation.conf
cp kubelet.service seal-runc.service /etc/systemd/system

if [[ $runtime == crio ]]; then
	service=crio
	install -D -m 644 crio.conf /etc/crio/crio.conf
	mkdir -p /etc/crio/crio.conf.d
	cp crio.service /etc/systemd/system
else
	service=containerd
	cp containerd.toml /etc/containerd/config.toml
	# Version 2 is in /usr/local/bin, ahead of Debian's 1.7.
	sed "s|^ExecStart=.*|ExecStart=$(command -v containerd)|" /usr/lib/systemd/system/containerd.service \
		>/etc/systemd/system/containerd.service
fi
echo "containerRuntimeEndpoint: unix:///run/$service/$service.sock" >>/var/lib/kubelet/config.yaml

# The node has more CPUs than its host. Go would keep them all spinning in search of work.
mkdir -p /etc/systemd/system.conf.d
printf '[Manager]\nDefaultEnvironment=GOMAXPROCS=2 GOGC=400\n' >/etc/systemd/system.conf.d/go.conf
systemctl -q enable --now seal-runc "$service" kubelet
