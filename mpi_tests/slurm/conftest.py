"""A real one-node Slurm. `make test-slurm` runs this in a network namespace of its own, which has only loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import launching
from tests.support.launching import wait_until


def settings(folder):
    host = socket.gethostname().partition(".")[0]
    return {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "AuthInfo": f"socket={folder}/munge.socket",
        "SlurmUser": "root",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": folder,
        "SlurmctldPidFile": f"{folder}/controller.pid",
        "SlurmdPidFile": f"{folder}/node.pid",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SchedulerParameters": "batch_sched_delay=0",
        "SlurmdParameters": "config_overrides",  # It claims 8 CPUs, so that 4 tasks fit anywhere.
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=8",
        "PartitionName": "all Nodes=ALL Default=YES State=UP",
    }


class Cluster:
    def __init__(self, configuration):
        paths = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONPATH": str(launching.ROOT)}
        self.env = os.environ | paths | {"SLURM_CONF": str(configuration), "OMPI_MCA_mpi_yield_when_idle": "1"}

    def __call__(self, *words, cwd=None, **variables):
        options = {"env": self.env | variables, "cwd": cwd, "timeout": launching.TIMEOUT_S, "stdin": subprocess.DEVNULL}
        return subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False, **options)

    def wait_for_jobs(self):
        wait_until(lambda: not self("squeue", "--noheader").stdout, "the jobs to end")


@pytest.fixture(scope="session")
def slurm():
    assert [name for _, name in socket.if_nameindex() if name != "lo" and _is_up(name)] == [], "use make test-slurm"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # The resolver returns no address while 127.0.0.1 is the only one.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as daemons:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in settings(folder).items()))
        cluster = Cluster(folder / "slurm.conf")

        def start(*words):
            log = daemons.enter_context((folder / f"{words[0]}.log").open("w"))
            process = daemons.enter_context(subprocess.Popen(words, env=cluster.env, stdout=log, stderr=log))
            daemons.callback(process.terminate)

        cluster("mungekey", "--create", "--keyfile", folder / "munge.key-file").check_returncode()
        files = (f"--{kind}={folder}/munge.{kind}" for kind in ("socket", "key-file", "pid-file", "seed-file"))
        start("munged", "--foreground", *files)
        wait_until((folder / "munge.socket").exists, "munged")
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_until(lambda: cluster("sinfo", "--noheader", "--format=%t").stdout.strip() == "idle", "the node")
        yield cluster


def _is_up(interface):
    return bool(subprocess.check_output(["ip", "-brief", "link", "show", "dev", interface, "up"]).strip())
