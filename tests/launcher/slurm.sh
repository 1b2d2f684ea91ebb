#!/bin/sh
# Usage: cluster.sh slurm.sh COMMAND...
# Runs the command on "front", with a real Slurm whose nodes are "a" and "b".
set -eu
skip() {
    echo "skipped: $1"
    exit 77
}
for tool in slurmctld slurmd salloc; do
    command -v $tool >/dev/null || skip "there is no $tool"
done
[ "$(id -u)" = 0 ] || skip "Slurm needs root"

mkdir /run/slurm
printf '%s\n' ClusterName=test SlurmctldHost=front SlurmUser=tester SlurmdUser=tester \
    AuthType=auth/none CredType=cred/none MailProg=/bin/true \
    StateSaveLocation=/run/slurm SlurmdSpoolDir=/run/slurm/%n TmpFS=/mnt \
    SlurmctldPidFile=/run/slurm/pid SlurmdPidFile=/run/slurm/%n.pid \
    SlurmctldLogFile=/run/slurm/log SlurmdLogFile=/run/slurm/log \
    ProctrackType=proctrack/linuxproc TaskPlugin=task/none SchedulerType=sched/builtin \
    SelectType=select/cons_tres SelectTypeParameters=CR_CPU SlurmdParameters=config_overrides \
    GresTypes=gpu KillWait=10 'NodeName=a,b CPUs=4 Gres=gpu:2' \
    'PartitionName=all Nodes=a,b Default=YES' >/run/slurm/slurm.conf
echo CgroupPlugin=cgroup/v1 >/run/slurm/cgroup.conf # which it leaves unused
touch /run/slurm/gpu0 /run/slurm/gpu1
echo 'Name=gpu File=/run/slurm/gpu[0-1]' >/run/slurm/gres.conf
export SLURM_CONF=/run/slurm/slurm.conf

slurmctld -c || skip "slurmctld does not start"
for host in a b; do
    ssh $host env SLURM_CONF=$SLURM_CONF "$(command -v slurmd)" -c >>/run/slurm/log 2>&1 &
done
tries=0
until [ "$(sinfo --noheader --format=%T:%D)" = idle:2 ]; do
    tries=$((tries + 1))
    [ $tries -lt 100 ] || { tail /run/slurm/log && skip "Slurm's nodes do not come up"; }
    sleep 0.1
done
exec "$@"
