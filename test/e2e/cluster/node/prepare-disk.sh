#!/bin/bash
# prepare-disk.sh TREE KEY: make a debootstrapped tree boot as far as sshd.
# The result is cached, so whatever depends on the run belongs in provision.sh.
set -euo pipefail
tree=$1 key=$2

install -D -m 600 "$key" "$tree/root/.ssh/authorized_keys"
echo 'UsePAM no' >"$tree/etc/ssh/sshd_config.d/no-sessions.conf"
echo localhost >"$tree/etc/hostname"
echo '127.0.0.1 localhost' >"$tree/etc/hosts"
: >"$tree/etc/resolv.conf"
cat >"$tree/etc/fstab" <<-END
	/dev/vda / ext4 noatime 0 0
	/dev/vdb /usr/local ext4 noatime 0 0
END
cat >"$tree/etc/systemd/network/eth.network" <<-END
	[Match]
	Name=eth0
	[Network]
	Address=10.0.2.15/24
	Gateway=10.0.2.2
END
systemctl --root "$tree" -q enable systemd-networkd
systemctl --root "$tree" -q disable containerd irqbalance
systemctl --root "$tree" -q mask systemd-networkd-wait-online systemd-logind getty.target \
	{apt-daily,apt-daily-upgrade,dpkg-db-backup,fstrim}.timer
rm -f "$tree"/var/cache/apt/archives/*.deb
