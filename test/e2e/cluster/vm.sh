# shellcheck shell=bash
# The virtual node: 16 CPUs in 2 sockets, each a NUMA node of 4 cores with 2 threads. Sourced by run.sh.

node() {
	ssh -F "$state/ssh_config" vm "$@"
}

# kvm_works boots the kernel as far as its panic for want of a disk. Some nested
# hypervisors offer /dev/kvm and then cannot run an ordinary guest.
kvm_works() {
	[[ -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo &&
		timeout 10 "${qemu[@]}" -accel kvm -cpu host -m 512M -nodefaults -display none -no-reboot \
			-kernel "$guest/kernel" -append panic=-1 2>/dev/null
}

# build_local_disk makes the node's /usr/local, which holds what differs from run to run.
build_local_disk() {
	local tree=$state/local program
	mkdir -p "$tree"/{bin,share}
	cp "$tools/bin/kubelet" "$tree/bin"
	case $runtime in
	containerd)
		for program in containerd containerd-shim-runc-v2 ctr; do
			cp "$(go -C "$here" tool -n $program)" "$tree/bin/$program"
		done
		;;
	crio) cp "$(command -v crio)" "$(command -v pinns)" "$tree/bin" ;;
	esac
	cp -r "$here/node" "$tree/share"
	cp "$state"/{cert,key}.pem "$tree/share/node"
	kubeconfig "https://$api_in_guest:443" >"$tree/share/node/kubeconfig"
	mke2fs -q -t ext4 -d "$tree" "$state/local.img" 1G >/dev/null
	rm -r "$tree"
}

start_vm() {
	build_local_disk
	qemu-img create -q -f qcow2 -F raw -b "$guest/root.img" "$state/root.qcow2"
	cat >"$state/ssh_config" <<-END
		Host vm
		HostName 127.0.0.1
		Port $ssh_port
		User root
		IdentityFile "$guest/ssh-key"
		IdentitiesOnly yes
		BatchMode yes
		StrictHostKeyChecking accept-new
		UserKnownHostsFile "$state/known_hosts"
		LogLevel ERROR
		ConnectTimeout 10
		ServerAliveInterval 10
		ControlMaster auto
		ControlPath "$state/ssh.sock"
		ControlPersist yes
		StreamLocalBindUnlink yes
	END

	local machine=(-accel "tcg,thread=${EMULATION:-multi},tb-size=1024" -cpu Nehalem)
	if kvm_works; then
		machine=(-accel kvm -cpu "host,topoext=on")
	else
		say "KVM does not work here, so the node is emulated"
	fi
	# The node reaches the API server and nothing else.
	local network=user,id=net,restrict=on,ipv6=off
	network+=,hostfwd=tcp:127.0.0.1:$ssh_port-:22,hostfwd=tcp:127.0.0.1:$kubelet_port-:$kubelet_port
	network+=",guestfwd=tcp:$api_in_guest:443-cmd:busybox nc 127.0.0.1 $api_port"
	# These spare the emulator work. With fixed addresses it translates a program once, not at each start.
	local thrift="norandmaps mitigations=off init_on_alloc=0 nowatchdog tsc=reliable audit=0 apparmor=0 psi=0 lsm=capability cryptomgr.notests"
	# The NUMA nodes are made up, so moving pages between them gains nothing. The
	# other flag lets a process enter a cgroup without waiting for every CPU.
	thrift+=" numa_balancing=disable cgroup_favordynmods=1"
	# udev would start a worker for each CPU, and the host has few.
	thrift+=" udev.children_max=2"
	start qemu "${qemu[@]}" "${machine[@]}" -nodefaults -display none -serial "file:$state/console.log" \
		-smp 16,sockets=2,cores=4,threads=2 -m 4G \
		-object memory-backend-ram,id=ram0,size=2G -numa node,memdev=ram0,cpus=0-7 \
		-object memory-backend-ram,id=ram1,size=2G -numa node,memdev=ram1,cpus=8-15 \
		-drive "file=$state/root.qcow2,if=virtio,cache=unsafe" \
		-drive "file=$state/local.img,if=virtio,cache=unsafe,format=raw" \
		-netdev "$network" -device virtio-net-pci,netdev=net,romfile= \
		-kernel "$guest/kernel" -initrd "$guest/initrd" \
		-append "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 fsck.mode=skip $thrift"
}

provision_node() {
	local handler
	await "the node to boot" node true
	node /usr/local/share/node/provision.sh "$runtime" "$kubelet_port"
	for handler in runc crun crun-logged; do
		printf -- '---\n{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: %s}, handler: %s}\n' $handler $handler
	done | kubectl create -f - >/dev/null
	await "the node to be ready" kubectl wait --for condition=Ready node/localhost
	await "the default service account" kubectl get serviceaccount default
	say "the node is up with $runtime on Linux $(node uname -r) after $SECONDS s"
}
