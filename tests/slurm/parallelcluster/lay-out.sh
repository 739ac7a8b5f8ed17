#!/bin/bash
# Gives the lab a ParallelCluster head node's user, sudo rules, folders and scripts.
#
#   lay-out.sh NODEWARDEN VENV
set -euo pipefail
[[ ${LAB-} == /run/lab ]] || { echo "lay-out.sh: run this only inside lab.sh" >&2; exit 2; }
binary=$1 venv=$2

# Whatever is written below goes to the lab's tmpfs, and only its mount namespace sees it.
for dir in /etc /opt /usr/local/bin /var/log; do
    mkdir -p "$LAB/layers$dir"/{upper,work}
    mount -t overlay -o "lowerdir=$dir,upperdir=$LAB/layers$dir/upper,workdir=$LAB/layers$dir/work" lab $dir
done

useradd --system --no-log-init --home-dir /nonexistent pcluster-admin
install -m 440 /dev/stdin /etc/sudoers.d/parallelcluster <<END
Defaults !fqdn
pcluster-admin ALL = (root) NOPASSWD: /opt/slurm/bin/scontrol, /opt/slurm/bin/sinfo
# Any user may run the real ones, but the lab's have to enter a chroot.
pcluster-admin ALL = (root) NOPASSWD: $LAB/spy/sinfo, $LAB/spy/squeue
END

mkdir -p /opt/slurm/{bin,etc/pcluster} /etc/parallelcluster/slurm_plugin /etc/nodewarden
install -d -m 1777 /var/log/parallelcluster
install -d -o pcluster-admin /opt/slurm/etc/pcluster/.slurm_plugin "$LAB/nodewarden" "$LAB/fleet"
ln -s "$LAB/spy/scontrol" /opt/slurm/bin
for tool in sinfo squeue; do
    printf '#!/bin/sh\nexec sudo %s "$@"\n' "$LAB/spy/$tool" | install /dev/stdin /opt/slurm/bin/$tool
done

# The real ones keep the status in DynamoDB.
install /dev/stdin /usr/local/bin/get-compute-fleet-status.sh <<END
#!/bin/sh
exec cat $LAB/fleet/status
END
install /dev/stdin /usr/local/bin/update-compute-fleet-status.sh <<END
#!/bin/sh
printf '{"status": "%s", "lastStatusUpdatedTime": "%s"}' "\$2" "\$(date -u '+%F %T.%6N+00:00')" >$LAB/fleet/new
mv -f $LAB/fleet/new $LAB/fleet/status
END
/usr/local/bin/update-compute-fleet-status.sh --status RUNNING

# pcluster-admin may have no way to the venv's Python, or into the build folder.
install /dev/stdin /usr/local/bin/clustermgtd <<END
#!/bin/sh
PYTHONPATH=$(echo "$venv"/lib/python3*/site-packages) exec /usr/bin/python3 $venv/bin/clustermgtd
END
touch /usr/local/bin/nodewarden
mount --bind "$binary" /usr/local/bin/nodewarden

# The harness reads these in its own places.
install -o pcluster-admin -m 644 /dev/null "$LAB/log/events.jsonl"
install -o pcluster-admin -m 644 /dev/null "$LAB/log/nodewarden.log"
ln -sf "$LAB/nodewarden.toml" /etc/nodewarden/nodewarden.toml
ln -sf "$LAB/log/events.jsonl" /var/log/parallelcluster/nodewarden.events
ln -sf "$LAB/log/nodewarden.log" /var/log/parallelcluster/clustermgtd

cat >/etc/parallelcluster/parallelcluster_supervisord.conf <<END
[program:clustermgtd]
command = /usr/local/bin/clustermgtd
user = pcluster-admin
environment = HOME="/nonexistent",USER="pcluster-admin"
redirect_stderr = true
stdout_logfile = /var/log/parallelcluster/clustermgtd
stdout_logfile_maxbytes = 0
END
cat >/etc/supervisord.conf <<END
[supervisord]
nodaemon = true
silent = true
logfile = $LAB/log/supervisord.log
pidfile = $LAB/supervisord.pid
childlogdir = $LAB/log
[unix_http_server]
file = $LAB/supervisor.sock
[rpcinterface:supervisor]
supervisor.rpcinterface_factory = supervisor.rpcinterface:make_main_rpcinterface
[supervisorctl]
serverurl = unix://$LAB/supervisor.sock
[include]
files = /etc/parallelcluster/parallelcluster_supervisord.conf
END
