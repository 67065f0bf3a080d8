#!/bin/bash
# A real two-node Slurm on loopback, for the tests. Needs root on Debian or Ubuntu.
#
#   eval "$(.ci/slurm.sh start DIR)"    DIR is a short path: it holds a socket
#   .ci/slurm.sh stop DIR
#
# The daemons, and so the jobs, live in a network namespace that has only loopback. Slurm's commands enter
# it through wrappers in DIR/bin, so compat itself keeps its network, as on a login node. There is no
# accounting. Each node has four GPUs that are only device files, and does not see what DIR/unshared holds.
set -euo pipefail

if [[ $# != 2 || ! $1 =~ ^(start|stop)$ ]]; then
    echo "usage: $0 start|stop DIR" >&2
    exit 2
fi
dir=$(realpath -m "$2")
namespace=compat-slurm-$(printf %s "$dir" | sha256sum | cut -c1-8)
nodes=(n1 n2)
export SLURM_CONF=$dir/slurm.conf
PATH=$PATH:/usr/sbin:/sbin

install_missing() {
    local package missing=() status=0 policy=/usr/sbin/policy-rc.d
    for package in slurmctld slurmd slurm-client munge iproute2; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    # Status 101 from this file is how apt is told to start no service. One that exists is the owner's word.
    if [[ -e $policy ]]; then policy=; else printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$policy"; fi
    apt-get -qq -o DPkg::Lock::Timeout=120 update &&
        DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 install --no-install-recommends \
            "${missing[@]}" || status=$?
    [[ -z $policy ]] || rm "$policy"
    return $status
}

configure() {
    local host node port=16820 card
    host=$(hostname -s)
    cat >"$SLURM_CONF" <<END
ClusterName=compat
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=16817
SlurmUser=root
AuthInfo=socket=$dir/run/munge.sock
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool/%n
SlurmctldPidFile=$dir/run/slurmctld.pid
SlurmdPidFile=$dir/run/slurmd-%n.pid
SlurmctldLogFile=$dir/log/slurmctld.log
SlurmdLogFile=$dir/log/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmdTimeout=15
ReturnToService=2
KillWait=5
MaxArraySize=10
MinJobAge=3600
GresTypes=gpu
END
    for node in "${nodes[@]}"; do
        for card in 0 1 2 3; do mknod "$dir/dev/$node-gpu$card" c 1 3; done
        echo "NodeName=$node Name=gpu Type=card-$node File=$dir/dev/$node-gpu[0-3]" >>"$dir/gres.conf"
        echo "NodeName=$node NodeHostname=$host NodeAddr=127.0.0.1 Port=$((++port))" \
            "CPUs=6 RealMemory=8000 Gres=gpu:card-$node:4 Features=rack-$node" >>"$SLURM_CONF"
    done
    echo "PartitionName=main Nodes=ALL Default=YES MaxTime=60" >>"$SLURM_CONF"
    echo "PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF" >>"$SLURM_CONF"
}

# wrap NAME COMMAND...: DIR/bin/NAME runs the command, with its own arguments, in the namespace.
wrap() {
    printf '#!/bin/bash\nSLURM_CONF=%q exec nsenter --net=%q %s"$@"\n' \
        "$SLURM_CONF" "/run/netns/$namespace" "$(printf '%q ' "${@:2}")" | install /dev/stdin "$dir/bin/$1"
}

start() {
    local name
    install_missing
    stop
    if [[ -n $(ls -A "$dir" 2>/dev/null) ]] && ! grep -qsx ClusterName=compat "$SLURM_CONF"; then
        echo "$dir holds other files. Give an empty folder." >&2
        exit 2
    fi
    rm -rf "${dir:?}"/{bin,dev,log,run,spool,state,unshared,gres.conf}
    mkdir -p "$dir"/{bin,dev,log,run,spool,state,unshared}
    configure
    trap stop EXIT
    ip netns add "$namespace"
    ip -n "$namespace" link set lo up
    # Name look-ups that ask for configured addresses only stall while 127.0.0.1 is the only one.
    ip -n "$namespace" address add 127.0.0.2/8 dev lo
    for name in sbatch scancel scontrol sinfo squeue srun; do wrap "$name" "/usr/bin/$name"; done
    # shellcheck disable=SC2016
    wrap slurmd unshare --mount sh -c 'mount -t tmpfs none "$0" && exec /usr/sbin/slurmd "$@"' "$dir/unshared"

    mungekey --create --keyfile="$dir/run/munge.key"
    # --force: DIR may lie under a folder that others cannot enter, and only root is a client here.
    nsenter --net="/run/netns/$namespace" munged --force --key-file="$dir/run/munge.key" \
        --socket="$dir/run/munge.sock" --pid-file="$dir/run/munged.pid" --seed-file="$dir/run/munge.seed" \
        --log-file="$dir/log/munged.log"
    nsenter --net="/run/netns/$namespace" slurmctld -c
    for name in "${nodes[@]}"; do "$dir/bin/slurmd" -N "$name"; done
    for _ in {1..60}; do
        if [[ $("$dir/bin/sinfo" -h -p main -t idle -o '%D %t') == "${#nodes[@]} idle" ]]; then
            trap - EXIT
            return
        fi
        sleep 0.5
    done
    tail "$dir"/log/*.log
    exit 1
}

# Everything in the namespace was started here, or by one of this cluster's jobs.
stop() {
    local signal pids
    [[ -e /run/netns/$namespace ]] || return 0
    for signal in TERM KILL; do
        mapfile -t pids < <(ip netns pids "$namespace")
        ((${#pids[@]})) || break
        kill -s "$signal" "${pids[@]}" 2>/dev/null || true
        for _ in {1..50}; do
            [[ -n $(ip netns pids "$namespace") ]] || break
            sleep 0.1
        done
    done
    ip netns delete "$namespace"
}

"$1" >&2 </dev/null
if [[ $1 == start ]]; then
    # shellcheck disable=SC2016
    printf 'export COMPAT_TEST_SLURM=%q\nexport PATH=%q:"$PATH"\n' "$dir" "$dir/bin"
fi
