#!/bin/bash
# boot.sh FOLDER SYSTEM DROPPED [SHARED...]: builds a host's mounts and becomes its systemd.
set -euo pipefail
[ $$ = 1 ] || { echo "this runs only as the first process of new namespaces" >&2; exit 1; }
folder=$1 system=$2 dropped=$3 root=$1/root
shift 3

read_only() { mount --bind "$1" "$2" && mount -o remount,bind,ro "$2"; }

hostname "$(cat "$root/etc/hostname")"
mount --bind "$root" "$root"
# Only /usr is an overlay: containerd's own overlays need a real filesystem under them.
mount -t overlay overlay -o "lowerdir=$system/usr:/usr,upperdir=$folder/upper,workdir=$folder/work" "$root/usr"
mount --bind "$folder/local" "$root/usr/local"
# None of the stock boot units may run: they set clocks, sysctls and the like.
for units in "$root"/usr/lib/systemd/system/*.wants "$root"/usr/lib/systemd/system-generators; do
    read_only "$folder/empty" "$units"
done
for path in "$@"; do
    mkdir -p "$root$path"
    read_only "$path" "$root$path"
done

mount -t tmpfs -o mode=755 tmpfs "$root/run"
mount -t tmpfs -o mode=755 tmpfs "$root/dev"
for device in null zero full random urandom tty; do cp -a "/dev/$device" "$root/dev/"; done
mkdir "$root/dev/pts" "$root/dev/shm"
mount -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
mount -t tmpfs tmpfs "$root/dev/shm"
ln -s pts/ptmx "$root/dev/ptmx"
ln -s /proc/self/fd "$root/dev/fd"
ln -s null "$root/dev/kmsg"
ln -s null "$root/dev/console"

# The kernel is shared, so of its settings only this network namespace's can be written.
mount -t proc proc "$root/proc"
read_only "$root/proc/sys" "$root/proc/sys"
mount --bind "$root/proc/sys/net" "$root/proc/sys/net"
mount -o remount,bind,rw "$root/proc/sys/net"
[ ! -e "$root/proc/sysrq-trigger" ] || read_only /dev/null "$root/proc/sysrq-trigger"
for name in acpi bus driver fs irq; do
    [ ! -e "$root/proc/$name" ] || read_only "$root/proc/$name" "$root/proc/$name"
done
# The kubelet writes these unless they have its values already.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    name=${setting%=*}
    file=$folder/sysctl-${name##*/}
    echo "${setting#*=}" > "$file"
    [ ! -e "$root/proc/sys/$name" ] || mount --bind "$file" "$root/proc/sys/$name"
done
mount -t sysfs -o ro sysfs "$root/sys"
# A fresh mount of a hierarchy shows this host's subtree as its root.
grep -E '^[^ ]+ /sys/fs/cgroup(/[^ /]+)? ' /proc/self/mounts | while read -r _ point kind options _; do
    mkdir -p "$root$point"
    mount -t "$kind" -o "${options/#ro,/rw,}" "$kind" "$root$point"
done

until ip link show eth0 > /dev/null 2>&1 && [ -e "$folder/wired" ]; do sleep 0.05; done
cd "$root"
mkdir -p .old
pivot_root . .old
umount -l /.old
mount --make-rshared /
exec setpriv --bounding-set "$dropped" env -i PATH=/usr/sbin:/usr/bin container=muster-test /lib/systemd/systemd
