"""Real Slurm clusters. `make test-slurm` runs this in a network namespace of its own, which has only loopback."""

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

ADDRESSES = {"a": "198.51.100.1", "b": "198.51.100.2"}  # From a range that is kept for documentation.
CLOCK_OFFSET_S = 1000
LINK = "link0"
# Both nodes run on one kernel, so a library that was left to choose would go round the link, through shared memory.
THROUGH_THE_LINK = {
    "UCX_TLS": "self,tcp",
    "UCX_NET_DEVICES": LINK,
    "HYDRA_IFACE": LINK,
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": LINK,
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,sm,tcp",
    "OMPI_MCA_btl_tcp_if_include": LINK,
}


def common_settings(folder):
    return {
        "ClusterName": "test",
        "AuthInfo": f"socket={folder}/munge.socket",
        "SlurmUser": "root",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": f"{folder}/spool-%n",
        "TmpFS": f"{folder}/tmp-%n",  # PMIx makes a folder there that is named after the job alone.
        "SlurmctldPidFile": f"{folder}/controller.pid",
        "SlurmdPidFile": f"{folder}/%n.pid",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SchedulerParameters": "batch_sched_delay=0",
        "SlurmdParameters": "config_overrides",  # A node claims CPUs that it lacks, so that 4 tasks fit anywhere.
    }


class Cluster:
    """Calling it runs a command on the node of the controller. `daemons` ends all that it has started."""

    def __init__(self, daemons):
        self._daemons = daemons
        self.folder = Path(daemons.enter_context(tempfile.TemporaryDirectory()))
        self.folder.chmod(0o755)
        paths = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONPATH": str(launching.ROOT)}
        # Ranks outnumber the cores, so one that waits must not spin on the core that its neighbour needs.
        polite = {
            "OMPI_MCA_mpi_yield_when_idle": "1",
            "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
            "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "100",
        }
        self.env = os.environ | paths | polite | {"SLURM_CONF": str(self.folder / "slurm.conf")}
        self._holders = {}  # By node, the process whose namespaces are the node.

    def __call__(self, *words, cwd=None, node="a", **variables):
        options = {"env": self.env | variables, "timeout": launching.TIMEOUT_S, "stdin": subprocess.DEVNULL}
        command = list(map(str, [*self._entering(node, cwd), *words]))
        return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False, **options)

    def wait_for_jobs(self):
        wait_until(lambda: not self("squeue", "--noheader").stdout, "the jobs to end")

    def _entering(self, node, cwd=None):
        if not self._holders:
            return []
        return ["nsenter", f"--target={self._holders[node]}", "--net", "--uts", "--mount", f"--wd={cwd or Path.cwd()}"]

    def require(self, *words, node="a"):
        done = self(*words, node=node)
        assert done.returncode == 0, f"{words}: {done.stderr}"

    def start(self, *words, node="a"):
        log = self._daemons.enter_context((self.folder / "daemons.log").open("a"))
        command = [*self._entering(node), *words]
        process = self._daemons.enter_context(subprocess.Popen(command, env=self.env, stdout=log, stderr=log))
        self._daemons.callback(process.terminate)
        return process

    def start_controller(self, nodes, settings):
        for node in nodes:
            (self.folder / f"tmp-{node}").mkdir()
        settings = common_settings(self.folder) | settings | {"PartitionName": "all Nodes=ALL Default=YES State=UP"}
        (self.folder / "slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        self.require("mungekey", "--create", "--keyfile", self.folder / "munge.key-file")
        files = (f"--{kind}={self.folder}/munge.{kind}" for kind in ("socket", "key-file", "pid-file", "seed-file"))
        self.start("munged", "--foreground", *files)
        wait_until((self.folder / "munge.socket").exists, "munged")
        self.start("slurmctld", "-D")

    def wait_for_nodes(self):
        wait_until(lambda: self("sinfo", "--noheader", "--format=%t").stdout.strip() == "idle", "the nodes")

    def make_nodes(self):
        """Give each node a network, a name and a shared memory of its own, and join the two by one link."""
        hosts = self.folder / "hosts"
        hosts.write_text("127.0.0.1 localhost\n" + "".join(f"{ip} {node}\n" for node, ip in ADDRESSES.items()))
        holders = {
            node: self.start("unshare", "--net", "--uts", "--mount", "sleep", "infinity").pid for node in ADDRESSES
        }
        names = [Path(f"/proc/{holder}/comm") for holder in holders.values()]
        wait_until(lambda: all(name.read_text() == "sleep\n" for name in names), "the namespaces")
        self._holders = holders
        self.require("ip", "link", "add", LINK, "type", "veth", "peer", "name", LINK, "netns", holders["b"])
        for node, address in ADDRESSES.items():
            self.require("hostname", node, node=node)
            self.require("mount", "--bind", hosts, "/etc/hosts", node=node)
            self.require("mount", "--types", "tmpfs", "tmpfs", "/dev/shm", node=node)
            # Libraries look for interfaces in /sys, which shows the network of whoever mounted it.
            own_sys = self.folder / f"sys-{node}"
            self.require("mount", "--mkdir", "--types", "sysfs", "--read-only", "sysfs", own_sys, node=node)
            for interfaces in ("class/net", "devices/virtual/net"):
                self.require("mount", "--bind", own_sys / interfaces, f"/sys/{interfaces}", node=node)
            self.require("ip", "address", "add", f"{address}/24", "dev", LINK, node=node)
            for interface in ("lo", LINK):
                self.require("ip", "link", "set", interface, "up", node=node)

    @contextlib.contextmanager
    def throttled(self, bytes_per_s):
        """Limit the link's bandwidth in both directions."""
        bucket = "tbf", "rate", f"{bytes_per_s}bps", "burst", "4k", "limit", "8m"
        for node in ADDRESSES:
            self.require("tc", "qdisc", "add", "dev", LINK, "root", *bucket, node=node)
        try:
            yield
        finally:
            for node in ADDRESSES:
                self.require("tc", "qdisc", "delete", "dev", LINK, "root", node=node)


@pytest.fixture(scope="session")
def _isolated():
    assert [name for _, name in socket.if_nameindex() if name != "lo" and _is_up(name)] == [], "use make test-slurm"


@pytest.fixture(scope="module")
def slurm(_isolated):
    """One node, on loopback."""
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # The resolver returns no address while 127.0.0.1 is the only one.
    subprocess.run(["ip", "address", "replace", "127.0.0.2/8", "dev", "lo"], check=True)
    host = socket.gethostname().partition(".")[0]
    with contextlib.ExitStack() as daemons:
        cluster = Cluster(daemons)
        cluster.start_controller(
            [host],
            {
                "SlurmctldHost": f"{host}(127.0.0.1)",
                "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
                "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=8",
            },
        )
        # MPICH names its shared memory after the job's number, and fails if an earlier cluster has left that behind.
        cluster.start("unshare", "--mount", "sh", "-c", "mount --types tmpfs tmpfs /dev/shm && exec slurmd -D")
        cluster.wait_for_nodes()
        yield cluster


@pytest.fixture(scope="module")
def two_nodes(_isolated):
    """The nodes a and b, with 4 CPUs each. They reach only each other, and b's monotonic clock is ahead."""
    with contextlib.ExitStack() as daemons:
        cluster = Cluster(daemons)
        cluster.env |= THROUGH_THE_LINK
        cluster.make_nodes()
        cluster.start_controller(ADDRESSES, {"SlurmctldHost": "a", "NodeName": "a,b CPUs=4"})
        cluster.start("slurmd", "-D")
        cluster.start("unshare", "--time", f"--monotonic={CLOCK_OFFSET_S}", "slurmd", "-D", node="b")
        cluster.wait_for_nodes()
        yield cluster


def _is_up(interface):
    return bool(subprocess.check_output(["ip", "-brief", "link", "show", "dev", interface, "up"]).strip())
