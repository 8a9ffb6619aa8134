"""Starts a Docker engine and a Slurm cluster that belong to the tests alone."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import docker
import platformdirs
import pytest

from ci_toolkit.executors.image import REPOSITORY

# Images take minutes to make, so they are kept between runs as archives.
KEPT = platformdirs.user_cache_path("ci-toolkit-tests")
BASE_IMAGE = "ci-toolkit-test-base:latest"


def program(name, only_in=None):
    usual = [os.environ["PATH"], "/usr/sbin", str(KEPT / "tools" / "bin")]
    path = str(only_in) if only_in else os.pathsep.join(usual)
    return shutil.which(name, path=path) or pytest.fail(
        f"{name} is not installed. Run .ci/install-slow.", pytrace=False
    )


def require_root(component):
    if os.geteuid() != 0:
        pytest.fail(f"Cannot start {component}: that needs root.", pytrace=False)


def eventually(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s for {what}."
        time.sleep(0.2)
    return value


@contextlib.contextmanager
def daemon(words, log, is_ready, env=None):
    name = log.stem
    with log.open("wb") as output:
        child = subprocess.Popen(
            list(map(str, words)), stdout=output, stderr=output, stdin=subprocess.DEVNULL, env=env
        )
    try:
        deadline = time.monotonic() + 120
        while not is_ready():
            if child.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"Cannot start {name}:\n{log.read_text()[-3000:]}", pytrace=False)
            time.sleep(0.2)
        yield child
    finally:
        child.terminate()
        try:
            child.wait(60)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


@contextlib.contextmanager
def short_folder():
    """A socket's path may have about 100 characters, which pytest's folders exceed."""
    with tempfile.TemporaryDirectory(prefix="cit-", ignore_cleanup_errors=True) as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@dataclass
class Engine:
    address: str
    client: docker.DockerClient

    @property
    def env(self):
        return {"DOCKER_HOST": self.address}

    def containers(self):
        return self.client.containers.list(all=True, ignore_removed=True)


@contextlib.contextmanager
def docker_engine():
    """With no bridge and no firewall rules, so that it changes nothing on the machine."""
    require_root("Docker")
    with short_folder() as folder:
        address = f"unix://{folder}/docker.sock"
        (folder / "daemon.json").write_text(f'{{"deprecated-key-path": "{folder}/key.json"}}')
        if " version 20." not in subprocess.getoutput(f"{program('dockerd')} --version"):
            (folder / "daemon.json").write_text("{}")
        words = [
            program("dockerd"),
            f"--host={address}",
            f"--config-file={folder}/daemon.json",
            f"--data-root={folder}/data",
            f"--exec-root={folder}/exec",
            f"--pidfile={folder}/pid",
            "--bridge=none",
            *(f"--{name}=false" for name in ("iptables", "ip6tables", "ip-forward", "ip-masq")),
        ]
        with daemon(words, folder / "dockerd.log", (folder / "docker.sock").exists):
            engine = Engine(address, docker.DockerClient(address, timeout=600))
            try:
                with _kept_images(engine.client):
                    yield engine
            finally:
                for container in engine.containers():
                    container.remove(force=True)
                engine.client.close()


@contextlib.contextmanager
def _kept_images(client):
    archives = {BASE_IMAGE: KEPT / "base.tar", REPOSITORY: KEPT / "derived.tar"}

    def ids(name):
        return {image.id for image in client.images.list(name)}

    for archive in filter(Path.exists, archives.values()):
        with archive.open("rb") as file:
            client.images.load(file)
    loaded = {name: ids(name) for name in archives}
    if not loaded[BASE_IMAGE]:
        _import_base_image(client)
    try:
        yield
    finally:
        KEPT.mkdir(parents=True, exist_ok=True)
        for name, archive in archives.items():
            if ids(name) - loaded[name]:
                with archive.with_suffix(".part").open("wb") as file:
                    file.writelines(client.api.get_image(name))
                archive.with_suffix(".part").replace(archive)


def _import_base_image(client):
    """This machine's own Debian release from its own mirror, since no registry may be in reach."""
    listing = ["apt-get", "indextargets", "--format", "$(CODENAME) $(REPO_URI)", "Label: Debian"]
    sources = subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split()
    if not sources:
        pytest.fail("Cannot make a base image: apt knows no Debian mirror.", pytrace=False)
    release, mirror = sources[:2]
    with tempfile.TemporaryDirectory() as folder:
        root, archive = f"{folder}/root", f"{folder}/root.tar"
        words = [program("debootstrap"), "--variant=minbase", release, root, mirror]
        done = subprocess.run(words, capture_output=True, text=True)
        if done.returncode != 0:
            pytest.fail(f"Cannot make a base image:\n{done.stdout[-2000:]}", pytrace=False)
        # With the machine's sources the image gets its updates too, and so shares its builds.
        for name in ("sources.list", "sources.list.d/debian.sources"):
            if Path("/etc/apt", name).exists():
                Path(root, "etc/apt/sources.list").unlink(missing_ok=True)
                shutil.copy(Path("/etc/apt", name), Path(root, "etc/apt", name))
                break
        for settings in Path("/etc/apt/apt.conf.d").glob("99*"):
            shutil.copy(settings, Path(root, "etc/apt/apt.conf.d"))
        subprocess.run(["tar", "-C", root, "-cf", archive, "."], check=True)
        client.api.import_image_from_file(archive, *BASE_IMAGE.split(":"))


_SLURM_SETTINGS = """\
ClusterName=tests
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
ReturnToService=2
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=node Default=YES PriorityTier=1
PartitionName=urgent Nodes=node PriorityTier=2 PreemptMode=OFF
PartitionName=closed Nodes=node State=DOWN
"""
# Slurm's name look-ups need one address besides loopback's.
_NETWORK = """\
ip link set lo up && ip link add near type veth peer name far &&
ip address add 192.0.2.1/24 dev near && ip link set near up && ip link set far up &&
touch "$0" && exec sleep infinity
"""


@dataclass
class Cluster:
    """One node with two CPUs, in a network of its own that the clients' wrappers enter."""

    folder: Path

    @property
    def env(self):
        return {"PATH": f"{self.folder}/bin{os.pathsep}{os.environ['PATH']}"}

    def run(self, name, *words, check=True):
        command = [self.folder / "bin" / name, *words]
        return subprocess.run(command, capture_output=True, text=True, check=check).stdout

    def active_tasks(self):
        return self.run("squeue", "--noheader", "--array", "--format=%i %T").splitlines()


@contextlib.contextmanager
def slurm_cluster():
    require_root("Slurm")
    program("ip")
    with short_folder() as folder, contextlib.ExitStack() as stack:

        def start(name, words, is_ready, env=None):
            return stack.enter_context(daemon(words, folder / f"{name}.log", is_ready, env))

        online = folder / "online"
        holder = start("network", ["unshare", "--net", "sh", "-c", _NETWORK, online], online.exists)
        enter = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        settings = folder / "slurm.conf"
        host = socket.gethostname().split(".")[0]
        settings.write_text(_SLURM_SETTINGS.format(folder=folder, host=host))
        for name in ("bin", "state", "spool"):
            (folder / name).mkdir()
        for name in ("sbatch", "squeue", "scancel", "scontrol", "sinfo"):
            wrapper = folder / "bin" / name
            wrapper.write_text(
                f'#!/bin/sh\nSLURM_CONF={settings} exec {" ".join(enter)} {program(name)} "$@"\n'
            )
            wrapper.chmod(0o755)

        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        munge = [program("munged"), "--foreground", f"--socket={folder}/munge.sock"]
        munge += [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start("munged", munge, (folder / "munge.sock").exists)

        cluster = Cluster(folder)
        env = {**os.environ, "SLURM_CONF": str(settings)}
        start(
            "slurmctld",
            [*enter, program("slurmctld"), "-D"],
            lambda: "UP" in cluster.run("scontrol", "ping", check=False),
            env,
        )
        start(
            "slurmd",
            [*enter, program("slurmd"), "-D", "-N", "node"],
            lambda: "idle" in cluster.run("sinfo", "--noheader", "--format=%T").split(),
            env,
        )
        try:
            yield cluster
        finally:
            cluster.run("scancel", "--user=root")
            eventually(lambda: not cluster.active_tasks(), "Slurm's jobs to end", 90)
