#!/bin/bash
# Boots Debian's own kernel, with systemd and cgroup v2, in an emulator, and prints the TAP of booted.py.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
build=${CORDON_BUILD:-$here/../../build}
tree=$build/system/kernel-tree
"$here/debian-tree" "$tree" linux-image-cloud-amd64 systemd-sysv dbus dbus-user-session libpam-systemd udev \
    python3 perl procps bubblewrap libcjson1 libcurl4 libarchive13 libmicrohttpd12 curl ca-certificates

rm -rf "$tree/cordon"
mkdir -p "$tree/cordon/"{build,tests}
cp -a "$build/stage" "$tree/cordon/build"
cp -a "$here" "$here/../lib" "$tree/cordon/tests"
cat >"$tree/etc/systemd/system/tests.service" <<UNIT
[Unit]
Wants=multi-user.target
After=multi-user.target
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
Type=oneshot
ExecStart=/usr/bin/python3 -u /cordon/tests/system/booted.py $*
StandardOutput=file:/dev/ttyS1
UNIT

disk=$build/system/disk
trap 'rm -f "$disk"' EXIT
mkfs.ext4 -qF -d "$tree" "$disk" 2G >/dev/null
timeout 1500 qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 2G -nic none -display none -monitor none -no-reboot \
    -kernel "$tree"/boot/vmlinuz-* -initrd "$tree"/boot/initrd.img-* \
    -append 'root=/dev/vda rw console=ttyS0 panic=-1 quiet systemd.unit=tests.service' \
    -drive "file=$disk,format=raw,if=virtio,cache=unsafe" \
    -serial "file:$build/system/console.log" -serial stdio </dev/null | tr -d '\r'
