#!/bin/bash
# Cross-compiles for arm64, and runs the conformance suite there, under Debian's kernel in an emulator.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
work=$(realpath "${CORDON_BUILD:-$here/../../build}")/system
tree=$work/arm64-tree
ARCH=arm64 "$here/debian-tree" "$tree" linux-image-cloud-arm64 libc6-dev libcjson-dev libcurl4-openssl-dev \
    libarchive-dev libgnutls28-dev libmicrohttpd-dev libzstd-dev zlib1g-dev curl procps iproute2 kmod

mkdir -p "$work/arm64"
cd "$work/arm64"
libraries=$tree/usr/lib/aarch64-linux-gnu
find "$libraries" -maxdepth 1 -lname '/*' -printf '%l %p\n' | while read -r target link; do
    ln -sfr "$tree$target" "$link"
done
{
    "$here/../../configure" --host=aarch64-linux-gnu --enable-werror CC="aarch64-linux-gnu-gcc --sysroot=$tree" \
        CFLAGS=-O1 CPPFLAGS="-idirafter $tree/usr/include/aarch64-linux-gnu" LDFLAGS="-L$libraries" \
        PKG_CONFIG_LIBDIR="$libraries/pkgconfig" PKG_CONFIG="pkg-config --maximum-traverse-depth=2" &&
        make -j"$(nproc)" stage
} >build.log 2>&1 || { tail -n 30 build.log >&2 && exit 1; }

rm -rf "$tree/cordon" "${tree:?}/proc"
mkdir -p "$tree"/{proc,mnt}
cp -a stage "$tree/cordon"
cp "$tree"/lib/modules/*/kernel/fs/overlayfs/overlay.ko "$tree"
ln -sf mawk "$tree/usr/bin/awk"
cat >"$tree/init" <<'INIT'
#!/bin/sh
# Nothing can pivot away from the initial root, so a bind of it takes its place.
[ "$1" = moved ] || { mount --bind / /mnt && cd /mnt && mount --move . / && exec /usr/sbin/chroot . /init moved; }
mount -t proc proc /proc && mount -t sysfs sys /sys && mount -t devtmpfs dev /dev && mount -t tmpfs tmp /tmp
mount -t cgroup2 groups /sys/fs/cgroup && echo +memory +cpu +pids >/sys/fs/cgroup/cgroup.subtree_control
export PATH=/usr/bin:/usr/sbin HOME=/tmp
/usr/sbin/ldconfig
ip link set lo up && insmod /overlay.ko
mkdir -m 1777 /dev/pts /dev/shm && mount -t devpts pts /dev/pts
as_user="setpriv --reuid=1000 --regid=1000 --clear-groups"
number=0
# This kernel cannot idmap a tmpfs, so root can be granted no directory here.
for trial in ":namespace contract" "$as_user:namespace" "$as_user:landlock"; do
    if ${trial%:*} /cordon/bin/cordon conform ${trial#*:} >/tmp/log 2>&1; then verdict=ok; else verdict="not ok"; fi
    sed 's/^/TAP # /' /tmp/log
    echo "TAP $verdict $((number += 1)) - conformance on $(uname -m): $trial"
done
echo "TAP 1..$number"
echo o >/proc/sysrq-trigger
sleep 60
INIT
chmod +x "$tree/init"
(cd "$tree" && find . \( -path ./var/cache -o -path ./usr/lib/modules -o -path ./boot -o -path ./usr/share/doc \) \
    -prune -o -print | cpio --quiet -o -H newc) >root.cpio
timeout 1500 qemu-system-aarch64 -M virt -accel tcg -cpu cortex-a72 -smp 2 -m 3G -nic none -display none \
    -monitor none -no-reboot -kernel "$tree"/boot/vmlinuz-* -initrd root.cpio -append 'panic=-1 quiet' \
    -serial stdio </dev/null | tee console.log | tr -d '\r' | sed -n 's/^TAP //p'
