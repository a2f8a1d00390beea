"""Two hosts with two interfaces each, and Debian's Grid Engine and Slurm on them.

Each has its own name, processes and /run, and shares the rest of the files. The tests are on n1's network.
"""

import os
import pwd
import shlex
import subprocess
from functools import partial
from pathlib import Path

import observing
from accounts import expose_python
from harness import RGMA

LAB = Path("/mnt")  # A file system that only these namespaces see.
HOSTS = ("n1", "n2")
_SHARE = Path("/usr/share/gridengine")
_first_processes = {}

eventually = partial(observing.eventually, seconds=45)


def on(host):
    """The words to put before a command. With no host it runs above both, and sees all their processes."""
    return ["nsenter", "-t", _first_processes[host], "--net", "--uts", "--mount", "--pid"] if host else []


def sh(script, *, host="n1", user="root", check=True):
    """Daemons keep their output open, so it goes to a file."""
    account, output = pwd.getpwnam(user), LAB / "output"
    become = ["setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--init-groups"]
    environment = os.environ | {"USER": user, "LOGNAME": user, "TMPDIR": str(LAB / "work")}
    output.unlink(missing_ok=True)
    with output.open("w") as file:
        command = [*on(host), *become, "bash", "-ec", f"cd {LAB}/work; {script}"]
        ended = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=environment, timeout=90
        )
    assert not (check and ended.returncode), f"{script}\n{output.read_text()}"
    return output.read_text().strip()


def settings(text, **changes):
    """Grid Engine's lines of a name and a value, with some values replaced."""
    lines = [line for line in text.replace("\\\n", "").splitlines() if line.partition(" ")[0] not in changes]
    return "\n".join([*lines, *(f"{name} {value}" for name, value in changes.items()), ""])


def qconf(option, text):
    (LAB / "qconf").write_text(text)
    sh(f"qconf {option} {LAB}/qconf")


def _boot(host, *namespaces):
    """The shell stays as the host's process 1, which reaps orphans."""
    script = f"mount -t tmpfs -o mode=755 none /run && hostname {host} && echo up && sleep infinity; exit"
    command = ["unshare", *namespaces, "--uts", "--pid", "--fork", "--mount-proc", "sh", "-c", script]
    booting = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert booting.stdout.readline()
    _first_processes[host] = sh(f"ps -o pid= --ppid {booting.pid}", host=None)


def make_hosts():
    os.umask(0o022)
    expose_python()
    subprocess.run(["mount", "-t", "tmpfs", "none", LAB], check=True)
    (LAB / "work").mkdir()
    (LAB / "work").chmod(0o1777)
    names = [f"10.77.{net}.{n} n{n}{suffix}\n" for n in (1, 2) for net, suffix in enumerate(("", "-ib"))]
    (LAB / "hosts").write_text("127.0.0.1 localhost\n" + "".join(names))
    sh(f"mount --bind {LAB}/hosts /etc/hosts", host=None)
    _boot("n2", "--net")
    n2 = _first_processes["n2"]
    for kind in ("net", "uts"):  # For a remote shell from n1, which cannot see n2's processes.
        sh(f"touch {LAB}/n2.{kind}; mount --bind /proc/{n2}/ns/{kind} {LAB}/n2.{kind}", host=None)
    _boot("n1")
    for net in (0, 1):
        sh(f"ip link add name eth{net} type veth peer name eth{net} netns {n2}", host=None)
    for n, host in enumerate(HOSTS, 1):
        addresses = (
            f"ip addr add 10.77.{net}.{n}/24 dev eth{net}; ip link set eth{net} up" for net in (0, 1)
        )
        sh(f"ip link set lo up; {'; '.join(addresses)}; mkdir -m 1777 /run/scratch", host=host)
    os.environ.pop("RGMA_HOST_DIR")
    os.environ.update({name: f"{LAB}/work/{name}" for name in os.environ if name.startswith("XDG_")})
    os.environ.pop("XDG_STATE_HOME")
    os.environ["HOME"] = f"{LAB}/home"
    os.environ["PATH"] = f"{Path(RGMA).parent}:/usr/lib/gridengine:/usr/sbin:/usr/bin:/sbin:/bin"


def start_grid_engine():
    root = LAB / "sge"
    common = root / "default/common"
    os.environ.update(SGE_ROOT=str(root), SGE_CELL="default", SGE_QMASTER_PORT="6444", SGE_EXECD_PORT="6445")
    sh(f"mkdir -p {common} {root}/{{spooldb,qmaster/job_scripts,execd}}")
    sh(f"ln -s /var/lib/gridengine/{{bin,lib,util,utilbin}} {root}; echo n1 >{common}/act_qmaster")

    def default(name):
        return (_SHARE / name).read_text().replace("/var/spool/gridengine", str(root))

    (common / "bootstrap").write_text(settings(default("default-bootstrap"), admin_user="none"))
    configuration = settings(
        default("default-configuration").replace("=00:00:15", "=00:00:01"),
        min_uid=0,
        min_gid=0,
        mailer="/bin/true",
        load_report_time="00:00:02",
    )
    (root / "conf").write_text(configuration)
    sh(f"""spoolinit berkeleydb libspoolb {root}/spooldb init
        spooldefaults configuration {root}/conf; spooldefaults managers root
        spooldefaults complexes {_SHARE}/util/resources/centry
        spooldefaults usersets {_SHARE}/util/resources/usersets
        sge_qmaster""")
    eventually(lambda: "added" in sh("qconf -as n1", check=False))
    sh("qconf -ah n2")
    qconf("-Msconf", settings(sh("qconf -ssconf"), schedule_interval="0:0:1"))
    for host in HOSTS:
        sh("sge_execd", host=host)


def add_queue(name, **changes):
    usual = {"hostlist": " ".join(HOSTS), "slots": 8, "load_thresholds": "NONE", "shell": "/bin/sh"}
    qconf(
        "-Aq",
        settings(sh("qconf -sq"), qname=name, tmpdir="/run/scratch", **usual | {"pe_list": "NONE"} | changes),
    )


def start_slurm(hooks):
    root = LAB / "slurm"
    os.environ["SLURM_CONF"] = str(root / "slurm.conf")
    sh(f"mkdir -p {root}/{{state,n1}}; echo CgroupPlugin=cgroup/v1 >{root}/cgroup.conf")
    lines = {
        "ClusterName": "lab",
        "SlurmctldHost": "n1",
        "SlurmUser": "root",
        "AuthInfo": f"socket={root}/munge.sock",
        "MailProg": "/bin/true",
        "StateSaveLocation": root / "state",
        "SlurmdSpoolDir": root / "n1",
        "SlurmdLogFile": root / "slurmd.log",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_Memory",
        "DefMemPerCPU": 100,
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0,requeue_delay=1",
        "JobCompType": "jobcomp/filetxt",
        "JobCompLoc": root / "jobs.txt",
        "NodeName": "n1 CPUs=8 RealMemory=4000",
        "PartitionName": "main Nodes=ALL Default=YES",
    }
    (root / "slurm.conf").write_text(
        "".join(f"{name}={value}\n" for name, value in lines.items()) + f"{hooks}\n"
    )
    files = " ".join(f"--{kind}-file {root}/munge.{kind}" for kind in ("key", "pid", "log", "seed"))
    sh(f"mungekey -c -k {root}/munge.key; munged -f -S {root}/munge.sock {files}; slurmctld; slurmd")
    eventually(lambda: sh("sinfo -h -o %t", check=False) == "idle")


def script(name, text):
    path = LAB / "work" / name
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return shlex.quote(str(path))


def compile_program(name, *flags):
    sh(f"cc -o {name} {Path(__file__).with_name(name)}.c {' '.join(flags)}")


def processes_of(user):
    return sh(f"ps -o args= -U {user}", host=None, check=False).splitlines()


def ended_runs(node, gid, columns, count=1):
    sql = f"SELECT state, {columns} FROM monitor.jobs WHERE gid = ? ORDER BY host, started"

    def all_ended():
        rows = node.rows(sql, [gid])
        return len(rows) >= count and all(row[0] != "running" for row in rows) and rows

    return eventually(all_ended)
