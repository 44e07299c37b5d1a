"""Sweeps and the doctor, over real launches."""

import csv
import json
import shlex
import tomllib

import psutil
import pytest

from tests.support import launching
from tests.support.launching import SMALL, assert_fails_once, haloperf

ARGS = f"args = {json.dumps([*SMALL, '--device', 'emulated', '--mode', 'real'])}\n"
# Python runs this in every process of a launch.
MISCHIEF = """
import os, sys, time
what = os.environ.get("MISCHIEF")
if what == "crash":
    sys.stderr.write("(GTL DEBUG: 0) cuIpcOpenMemHandle: invalid argument\\n")
    os.abort()
if what == "hang":
    if os.fork() == 0:
        os.setsid()
        open(os.path.join(os.path.dirname(__file__), "hanging"), "w").close()
    time.sleep(1000)
if what == "corrupt":
    from haloperf.replay.exchange import requests
    requests.PersistentTransfer.post = requests.PersistentTransfer.wait = lambda self: None
"""
# The sweep's clock jumps once a launch hangs, so that the timeout can be far longer than any healthy launch.
JUMPING_CLOCK = """
import os, time
time.monotonic = lambda real=time.monotonic: real() + (1000 if os.path.exists("hanging") else 0)
"""


def sweep(folder, text, *arguments, **options):
    (folder / "s.toml").write_text(text)
    return haloperf("sweep", "s.toml", "--out", "out", *arguments, cwd=folder, **options)


def rows(folder):
    with (folder / "out/cases.csv").open() as file:
        return list(csv.DictReader(file))


def leftovers(folder):
    environments = (p.info["environ"] or {} for p in psutil.process_iter(["environ"]))
    return [env for env in environments if env.get("HALOPERF_LAUNCH", "").startswith(str(folder))]


def words(text):
    return " ".join(text.split())


@pytest.mark.slow
def test_failures_are_rows_and_the_sweep_goes_on(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(MISCHIEF)
    text = f'{ARGS}repeats = 2\ntimeout_s = 900\nenv.PYTHONPATH = "{tmp_path}:{launching.ROOT}"\n'
    done = sweep(tmp_path, text + 'vary.env.MISCHIEF = ["crash", "hang", "corrupt", false]', patch=JUMPING_CLOCK)
    assert done.returncode == 0, done.stderr
    launches = rows(tmp_path)
    assert [row["status"] for row in launches] == [*["crashed"] * 2, "timeout", *["wrong-halo"] * 2, *["ok"] * 2]
    assert "cuIpcOpenMemHandle" in launches[0]["log_tail"]
    assert "by IPC" in launches[0]["explanation"]
    assert done.stdout.endswith("Recommended:\n  unset MISCHIEF\n")
    assert not leftovers(tmp_path)


@pytest.mark.slow
def test_the_same_command_resumes_after_kill_9(tmp_path):
    (tmp_path / "s.toml").write_text(f'{ARGS}repeats = 2\nvary.env.DUMMY = ["a", "b"]')
    with launching.start("-m", "haloperf", "sweep", "s.toml", "--out", "out", cwd=tmp_path) as first:
        launching.wait_until(lambda: len(list(tmp_path.glob("out/launches/*/log.txt"))) > 1, "the second launch")
        first.kill()
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/launches/*/outcome.json")}
    done = haloperf("sweep", "s.toml", "--out", "out", cwd=tmp_path)
    assert "resuming after" in done.stderr
    assert [row["status"] for row in rows(tmp_path)] == ["ok"] * 4
    assert before
    assert before == {path: path.stat().st_mtime_ns for path in before}
    assert not leftovers(tmp_path)


def test_a_dry_run_prints_commands_that_a_shell_reads_back(tmp_path):
    hostile = "a b;$(touch planted)'"
    done = sweep(tmp_path, f"repeats = 1\nvary.env.TEXT = [{json.dumps(hostile)}, false]", "--dry-run")
    starts = sorted(shlex.split(line)[:2] for line in done.stdout.splitlines())
    assert starts == [["env", "-u"], ["env", f"TEXT={hostile}"]]
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_an_ipc_variable_that_cannot_act_is_no_finding(tmp_path):
    done = sweep(tmp_path, f'{ARGS}repeats = 1\nvary.env.MPICH_GPU_IPC_ENABLED = ["0", "1"]')
    before_launching = done.stderr.partition("[1/2]")[0]
    for text in (before_launching, words(done.stdout)):
        assert "MPICH_GPU_IPC_ENABLED cannot act without a GPU" in text
        assert "its equivalent is MPIR_CVAR_CH4_IPC_GPU_P2P_THRESHOLD" in text
    assert "no measurable effect" not in done.stdout


@pytest.mark.slow
def test_a_scaling_study_is_exported_for_extrap(tmp_path):
    done = sweep(tmp_path, f"{ARGS}repeats = 1\nvary.ranks = [1, 2]")
    assert "Strong scaling" in done.stdout, done.stderr
    lines = [json.loads(line) for line in (tmp_path / "out/extrap.jsonl").read_text().splitlines()]
    steps = {line["params"]["p"]: line["value"] for line in lines if line["callpath"] == "step"}
    assert steps == {int(row["ranks"]): float(row["step_s"]) for row in rows(tmp_path)}


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ('vary.mode = ["real", "ral"]', "case mode = ral"),
        ('args = ["--grid", "nowhere.nc"]', "nowhere.nc"),
        ('launcher = "nolauncher"', "not on PATH"),
    ],
)
def test_a_bad_case_is_refused_before_any_launch(tmp_path, text, phrase):
    assert_fails_once(sweep(tmp_path, text), 2, phrase)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("path", sorted(launching.ROOT.glob("jobs/*.toml")), ids=lambda path: path.name)
def test_the_ready_sweeps_are_valid(path):
    done = haloperf("sweep", path, "--dry-run")
    assert "-m haloperf run" in done.stdout, done.stderr


@pytest.mark.slow
def test_mpich_starts_with_each_value_of_its_ready_sweep():
    def starts(name, value):
        return launching.python("-c", "from mpi4py import MPI", env={name: value}).returncode == 0

    variables = tomllib.loads((launching.ROOT / "jobs/mpich-ipc.toml").read_text())["vary"]["env"]
    assert all(starts(name, value) for name, values in variables.items() for value in values if value)
    assert not starts("MPIR_CVAR_CH4_IPC_GPU_CACHE_SIZE", "0")


def findings(*arguments, **options):
    done = haloperf("doctor", "--format", "json", *arguments, **options)
    return done.returncode, {finding["topic"]: finding for finding in json.loads(done.stdout)["findings"]}


@pytest.mark.parametrize("ranks", [None, 2])
def test_the_doctor_works_alone_and_on_ranks(ranks):
    code, by_topic = findings(ranks=ranks, env={"MPICH_GPU_IPC_ENABLED": "1"})
    assert by_topic["Launcher"]["status"] == "ok"
    assert by_topic["Ranks"]["text"] == "2 ranks on 1 node, 2 on each."
    assert "ignores MPICH_GPU_IPC_ENABLED" in by_topic["Variables"]["text"]
    assert code == 1


def test_the_doctor_says_why_gpu_buffers_cannot_be_sent():
    _, by_topic = findings(standin=True)
    assert by_topic["CuPy"]["status"] == "ok"
    assert by_topic["GPU-aware MPI"]["status"] == "problem"
    assert "--gpu-buffers staged" in by_topic["GPU-aware MPI"]["text"]
