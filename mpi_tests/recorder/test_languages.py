"""C, Fortran and Python under each MPI library."""

import json
import sys

import numpy as np
import pytest

from haloperf.calls import opening
from haloperf.recording.pmpi import building
from haloperf.results.trace import Operation
from mpi_tests.recorder import jobs
from tests.support import launching
from tests.support.toy_calls import warnings_of

COMPLETIONS = ("Wait", "Waitall", "Waitany", "Waitsome", "Test", "Testall", "Testany", "Testsome")
# A message's size; the calls that post and complete its send; and those of its receive.
MESSAGES = [
    (0, "Send", None, "Probe", "Probe"),
    (1, "Send", "Send", "Recv", "Recv"),
    (2, "Ssend", "Ssend", "Recv", "Recv"),
    (3, "Bsend", "Bsend", "Recv", "Recv"),
    (4, *["Sendrecv"] * 4),
    (5, *["Sendrecv_replace"] * 4),
    *((10 + way, "Issend", name, "Irecv", name) for way, name in enumerate(COMPLETIONS)),
    (20, "Send", "Send", "Irecv", "Wait"),
    (21, "Send", "Send", "Recv", "Recv"),
    (22, "Start", "Wait", "Start", "Wait"),
    (22, "Startall", "Wait", "Startall", "Wait"),
    (30, "Send", "Send", "Recv", "Recv"),
    (31, "Send", "Send", "Mprobe", "Mprobe"),
    (40, *["Neighbor_alltoall"] * 4),
    (41, *["Ineighbor_alltoallv", "Wait"] * 2),
]


@pytest.mark.slow
def test_the_recorder_compiles_without_warnings(tmp_path):
    building.compile_to(tmp_path / "recorder.so", ("-Wall", "-Wextra", "-Wshadow", "-Werror"))
    needed = jobs.run("readelf", "--dynamic", tmp_path / "recorder.so").stdout
    assert "libc.so" in needed
    assert "mpi" not in needed


@pytest.mark.parametrize("library", [*jobs.ALL, pytest.param(jobs.STANDARD_ABI, id="abi")])
def test_every_message_and_collective_is_matched(library, tmp_path):
    calls = opening.open_stored(library.record(tmp_path / "run", library.built("every_call.c")))
    table, matches = calls.job.calls, calls.matches

    def function(row):
        return calls.job.sites[table["site"][row]].function if row >= 0 else None

    ends = ["send_posted", "send_completed", "receive_posted", "receive_completed"]
    assert sorted((int(row["size_bytes"]), *map(function, row[ends].item())) for row in matches.messages) == MESSAGES
    assert set(table["rank"][matches.messages["send_posted"]]) == {0}
    assert not len(matches.unmatched)
    assert not table["is_unmodelled"].any()

    collectives = {}
    for members in np.split(matches.members, len(matches.members) // 2):
        (name,) = set(map(function, members["entering"]))
        roots = table["rank"][members["entering"][members["is_root"]]].tolist()
        collectives[name] = (members["operation"][0], function(members["completing"][0]), roots)
    assert collectives["Bcast"] == (Operation.ROOT_TO_ALL, "Bcast", [1])
    assert collectives["Reduce"] == (Operation.ALL_TO_ROOT, "Reduce", [0])
    assert collectives["Alltoallv"] == (Operation.SOME_TO_SOME, "Alltoallv", [])
    assert collectives["Ibarrier"] == collectives["Iallreduce"] == (Operation.ALL_TO_ALL, "Waitall", [])


@pytest.mark.parametrize("library", jobs.ALL)
@pytest.mark.parametrize(
    ("how", "waits_in"), [("wait", "Waitall"), ("poll", "Testall"), ("doze", "Testall"), ("each", "Test")]
)
def test_a_c_program_waits_for_its_late_rank(library, how, waits_in, tmp_path):
    explained = launching.json_of("explain", library.record(tmp_path / "run", library.built("steps.c"), how, 20))
    jobs.assert_rank_one_is_late(explained)
    assert explained["steps"] == 18
    assert explained["waits"][0]["where"].startswith(f"MPI_{waits_in} in exchange (steps.c:")
    assert "Rank 1 slept" in warnings_of(explained)["blocked"]
    assert (tmp_path / "run/ranks/0.calls").stat().st_size < 20_000


def test_a_sleep_after_a_failed_poll_is_no_part_of_the_next_wait(tmp_path):
    out = jobs.WHEEL.record(tmp_path / "run", jobs.WHEEL.built("steps.c"), "overlap", 20)
    assert launching.json_of("explain", out)["causes"]["compute"]["s"] > 25e-3


@pytest.mark.parametrize("library", jobs.OF_THE_SYSTEM)
@pytest.mark.parametrize("binding", [1, 2, 3], ids=["mpif.h", "use mpi", "use mpi_f08"])
def test_a_fortran_program(library, binding, tmp_path):
    out = library.record(tmp_path / "run", library.built("steps.F90", f"-DBINDING={binding}"))
    explained = launching.json_of("explain", out)
    jobs.assert_rank_one_is_late(explained)
    assert explained["steps"] == 18
    assert explained["waits"][0]["where"] == "MPI_Waitall in exchange (steps.F90:25)"
    assert opening.open_stored(out).description.calls_per_step == 3


def interpreters_share(explained):
    python_s, compute_s = (explained["causes"][cause]["s"] for cause in ("python", "compute"))
    return python_s / (python_s + compute_s)


@pytest.mark.parametrize("library", jobs.ALL)
def test_a_python_program_has_its_lines_and_its_interpreters_time(library, tmp_path):
    """The system's Open MPI has no large-count functions, which mpi4py then finds in the recorder."""
    out = library.record(tmp_path / "run", sys.executable, jobs.PROGRAMS / "steps.py", "plain")
    explained = launching.json_of("explain", out)
    assert explained["steps"] == 18
    assert 0.3 < interpreters_share(explained) < 0.7
    assert "MPI_Allgatherv in exchange (steps.py:31)" in explained["details"]["communication"]["exchanges"]
    assert not warnings_of(explained).keys() & {"unmatched", "unmodelled"}


def test_python_after_the_last_call_counts(tmp_path):
    program = "from mpi4py import MPI; MPI.COMM_WORLD.Barrier(); sum(number * number for number in range(10**7))"
    assert (
        interpreters_share(
            launching.json_of("explain", jobs.WHEEL.record(tmp_path / "run", sys.executable, "-c", program))
        )
        > 0.5
    )


def test_a_program_whose_calls_all_come_from_another_thread_is_timed(tmp_path):
    program = "import threading; from mpi4py import MPI; threading.Thread(target=MPI.COMM_WORLD.Barrier).start()"
    explained = launching.json_of("explain", jobs.WHEEL.record(tmp_path / "run", sys.executable, "-c", program))
    assert "MPI_Barrier" in warnings_of(explained)["other-threads"]


@pytest.mark.slow
def test_without_perf_events_the_interpreter_is_sampled_at_the_kernels_ticks(tmp_path):
    forbid = jobs.WHEEL.built("no_perf_events.c", "-shared", "-fPIC")
    command = sys.executable, jobs.PROGRAMS / "steps.py", "plain"
    out = jobs.WHEEL.record(tmp_path / "run", *command, env={"LD_PRELOAD": str(forbid)})
    assert (tmp_path / "perf_event_open_was_refused").exists()
    assert 0.3 < interpreters_share(launching.json_of("explain", out)) < 0.7


def test_the_apis_marks_land_in_the_recording_and_store_writes_what_it_did(tmp_path):
    out = tmp_path / "run"
    explained = launching.json_of(
        "explain", jobs.WHEEL.record(out, sys.executable, jobs.PROGRAMS / "steps.py", "api", out)
    )
    assert (explained["found_step"]["chosen_by"], explained["steps"]) == ("marks", 17)
    assert next(iter(explained["details"]["compute"])) == "hashing"
    assert list(explained["details"]["communication"]["exchanges"]) == ["exchange"]
    timers = launching.json_of("table", out)["reports"][0]["timers"]
    assert not [timer for timer in timers if "Iallreduce" in timer["name"]], "the API made the ranks meet"

    assert json.loads((out / "stored/run.json").read_text())["format"] == 1
    stored = launching.json_of("explain", out / "stored")
    assert stored["steps"] == {"real": 17}
    assert stored["step_s"] == pytest.approx(explained["step_s"], rel=0.1)


@pytest.mark.system_mpi
def test_eztrace_and_the_recorder_agree_on_one_run(tmp_path):
    program = jobs.OPEN_MPI.built("steps.c")
    jobs.OPEN_MPI.record(tmp_path / "run", "eztrace", "-t", "openmpi", program, "blocking", 20)
    own, traced = (launching.json_of("explain", tmp_path / name) for name in ("run", "program_trace"))
    jobs.assert_rank_one_is_late(traced)
    assert traced["steps"] == own["steps"]
    for cause in ("compute", "imbalance", "communication"):
        assert traced["causes"][cause]["s"] == pytest.approx(own["causes"][cause]["s"], abs=0.02 * own["step_s"])
