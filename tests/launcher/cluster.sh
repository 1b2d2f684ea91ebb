#!/bin/sh
# Usage: cluster.sh COMMAND...
# Runs the command on "front", in a small cluster of namespaces whose other hosts, "a" and "b", each
# run a real sshd. Nothing outside can be reached from it, and all of it ends with the command.
# Each host has its own network, name, processes, shared memory and /mnt. Their /dev/shm and /mnt
# are also at /run/HOST/, and each has a cable, named after it, in the namespace "switch".
set -eu
PATH=$PATH:/usr/sbin:/sbin

if [ "${1-}" != --inside ]; then
    for tool in sshd ssh ssh-keygen ip ss unshare nsenter; do
        command -v $tool >/dev/null || { echo "skipped: there is no $tool" && exit 77; }
    done
    apart="unshare --net --mount --uts --ipc --pid --fork --kill-child --mount-proc"
    [ "$(id -u)" = 0 ] || apart="$apart --map-current-user --keep-caps"
    $apart sh -c 'mount -t sysfs sys /sys && ip link add x type bridge && ip link add y type veth' ||
        { echo "skipped: network namespaces cannot be made here" && exit 77; }
    exec $apart "$0" --inside "$@"
fi
shift

mount -t tmpfs -o mode=755 run /run
mount -t sysfs sys /sys
mkdir -p /run/sshd /run/home/.ssh
cd /run
printf '%s\n' "tester:x:$(id -u):$(id -g)::/run/home:/bin/bash" 'sshd:x:22:22::/run/sshd:/bin/false' >passwd
printf '%s\n' '127.0.0.1 localhost' '10.7.0.1 front' '10.7.0.2 a' '10.7.0.3 b' '10.7.0.9 absent' >hosts
mount --bind passwd /etc/passwd
mount --bind hosts /etc/hosts

ssh-keygen -q -t ed25519 -N '' -f host-key
ssh-keygen -q -t ed25519 -N '' -f home/.ssh/id_ed25519
cp home/.ssh/id_ed25519.pub home/.ssh/authorized_keys
echo "a,b $(cat host-key.pub)" >home/.ssh/known_hosts
(umask 077 && echo 'KexAlgorithms curve25519-sha256' >home/.ssh/config) # the default is slow
echo 'Authorised use only' >banner
echo 'echo Welcome; echo no modules loaded >&2; printf "no newline"' >home/.bashrc
printf '%s\n' 'HostKey /run/host-key' 'PidFile none' 'Banner /run/banner' 'UsePAM no' \
    'PasswordAuthentication no' 'StrictModes no' >sshd-config

ip netns add switch
ip -n switch link add hub up type bridge
number=0
for host in front a b; do
    number=$((number + 1))
    mkdir -p $host/shm $host/mnt
    if [ $host = front ]; then ip netns attach front $$; else ip netns add $host; fi
    ip -n switch link add name $host type veth peer name eth0 netns $host
    ip -n switch link set dev $host master hub up
    ip -n $host address add 10.7.0.$number/24 dev eth0
    ip -n $host link set eth0 up
    ip -n $host link set lo up
done

for host in a b; do
    touch $host/ipc
    unshare --ipc=/run/$host/ipc true
    ip netns exec $host nsenter --ipc=/run/$host/ipc \
        unshare --uts --mount --pid --fork --mount-proc sh -c "hostname $host &&
            mount --bind /run/$host/shm /dev/shm && mount --bind /run/$host/mnt /mnt &&
            exec $(command -v sshd) -D -f /run/sshd-config -E /run/$host/log" </dev/null &
done
hostname front
mount --bind front/shm /dev/shm
for host in a b; do
    tries=0
    until grep -qs listening $host/log && ip -n $host link show eth0 | grep -q 'state UP'; do
        tries=$((tries + 1))
        [ $tries -lt 400 ] || { echo "sshd did not start:" && cat $host/log && exit 1; }
        sleep 0.05
    done
done

# This shell stays, as the first process, to wait for orphans.
unset SSH_AUTH_SOCK
"$@"
