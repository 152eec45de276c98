#!/bin/sh
# Becomes systemd, on a throwaway copy of /etc, /usr and /var. Only ever run under unshare.
set -eu
[ $$ = 1 ]

mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p /run/test /run/empty /run/dev/shm /run/dev/pts
mount --bind "$PWD" /run/test
for device in null zero random urandom; do
    touch /run/dev/$device
    mount --bind /dev/$device /run/dev/$device
done
ln -s pts/ptmx /run/dev/ptmx
mount --rbind /run/dev /dev
mount -t sysfs -o ro sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --bind -o ro /proc/sys /proc/sys

cd /
for folder in /etc /usr /var; do
    layer=/run/layers$folder
    mkdir -p $layer/upper $layer/work
    mount -t overlay -o lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work overlay $folder
done
mount -t tmpfs tmpfs /tmp

# None of this host's units may run here.
mount -t tmpfs -o mode=755 tmpfs /etc/systemd/system
mount -t tmpfs -o mode=755 tmpfs /lib/systemd/system
for target in basic default shutdown sockets sysinit; do
    printf '[Unit]\nDefaultDependencies=no\n' >/lib/systemd/system/$target.target
done

# There is no journal.
mkdir /etc/systemd/system/keepwarm.service.d
printf '[Service]\nStandardOutput=append:/run/test/keepwarm.log\n' \
    >/etc/systemd/system/keepwarm.service.d/log.conf

mount -o remount,bind,ro /
mount --make-rshared /
exec env -i container=test SYSTEMD_UNIT_PATH=/etc/systemd/system:/lib/systemd/system \
    SYSTEMD_GENERATOR_PATH=/run/empty SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/run/empty \
    /lib/systemd/systemd --system --unit=default.target --log-target=null
