"""What only a launch can show. `doctor` runs this on its own ranks, or as a module in a throw-away launch."""

import os
import sys
from typing import Final, cast

import msgspec
from mpi4py import MPI

from haloperf.devices import selection
from haloperf.errors import InputError
from haloperf.experiments.doctor import verdicts
from haloperf.results import environment, run
from haloperf.system import gpu_aware, job, launcher, machine

_VALUES: Final = 2**18  # Above every library's threshold for IPC.


def survey(ranks: job.Job) -> list[verdicts.Seat]:
    """Return what every rank sees, on every rank. Collective."""
    choice, trouble = selection.Choice("emulated"), None
    try:
        choice = selection.choose("auto", ranks.node.rank)
    except InputError as error:
        trouble = str(error)
    rank = run.Rank(
        host=MPI.Get_processor_name(), cpus=machine.usable_cpus(), gpu=choice.gpu, launch_cost_s=0, shares={}
    )
    seat = verdicts.Seat(
        rank=rank,
        libraries=dict(choice.libraries),
        gpu_trouble=trouble,
        gpu_aware_obstacle=gpu_aware.obstacle(),
        environment=environment.recorded(os.environ),
    )
    return ranks.comm.allgather(seat)


def gpu_messages_arrive(ranks: job.Job) -> bool:
    """Send GPU buffers round a ring. A library that cannot may crash. Collective."""
    import cupy

    comm = ranks.comm
    sent, received, before = cupy.zeros(_VALUES), cupy.zeros(_VALUES), (comm.rank - 1) % comm.size
    sent.fill(comm.rank + 1)
    cupy.cuda.runtime.deviceSynchronize()
    comm.Sendrecv(sent, (comm.rank + 1) % comm.size, recvbuf=received, source=before)
    return cast(bool, comm.allreduce(bool((received.get() == before + 1).all()), MPI.LAND))


def _main() -> None:
    """Print one line of JSON for each stage, so that a crash in the second leaves the first."""
    try:
        launcher.require_matching_launcher(MPI.COMM_WORLD.size, MPI.get_vendor()[0])
    except InputError as error:
        sys.exit(f"haloperf: error: {error}")
    ranks = job.Job(MPI.COMM_WORLD)

    def say(tag: str, value: object) -> None:
        if ranks.is_root:
            print(f"{tag}{msgspec.json.encode(value).decode()}", flush=True)

    with ranks.aborting():
        say(verdicts.SEATS_TAG, seats := survey(ranks))
        if verdicts.can_try_gpu_messages(seats):
            say(verdicts.ARRIVED_TAG, gpu_messages_arrive(ranks))


if __name__ == "__main__":
    _main()
