# Host paths by distribution, of which the kubelet's matter only with hostRoot: false.
# Each entry gives what differs from standard.
standard:
  nri: /var/run/nri
  kubelet: /var/lib/kubelet
  kubeletDropIns: /etc/kubernetes/kubelet.conf.d
k3s:
  kubeletDropIns: /var/lib/rancher/k3s/agent/etc/kubelet.conf.d
rke2:
  kubeletDropIns: /var/lib/rancher/rke2/agent/etc/kubelet.conf.d
microk8s:
  kubelet: /var/snap/microk8s/common/var/lib/kubelet
