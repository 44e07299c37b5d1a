"""Where a sweep puts its cases, and what it says of where they really ran."""

import csv
import io
import json
from pathlib import Path

import msgspec
import pytest

from haloperf import documents
from haloperf.attribution.sweeps import explanation
from haloperf.errors import InputError
from haloperf.experiments.sweep import placing, plan, runner, slurm_script
from haloperf.report.export import sweep_files
from haloperf.report.text import sweep as text
from haloperf.results import sweep
from tests.support import constructed, launching

FOUR_BY_FOUR = {"SLURM_TASKS_PER_NODE": "4(x4)", "SLURM_JOB_CPUS_PER_NODE": "64(x4)", "SLURM_NTASKS": "16"}
WHOLE_NODES = {"SLURM_TASKS_PER_NODE": "64(x4)", "SLURM_JOB_CPUS_PER_NODE": "64(x4)"}


def planned(toml, folder=Path("out")):
    return sweep.StoredSweep(folder, plan.parse(toml, "s.toml")[0])


@pytest.mark.parametrize(
    ("ranks", "words", "variables", "nodes"),
    [
        (4, "", FOUR_BY_FOUR, 1),
        (5, "", FOUR_BY_FOUR, 2),
        (16, "--mpi=pmi2", FOUR_BY_FOUR, 4),
        (6, "", {"SLURM_TASKS_PER_NODE": "1,2(x2),4"}, 2),
        (16, "", WHOLE_NODES, 1),
        (16, "-c 8", WHOLE_NODES, 2),
        (16, "--cpus-per-task=16", WHOLE_NODES, 4),
        (16, "", WHOLE_NODES | {"SRUN_CPUS_PER_TASK": "8"}, 2),
        (8, "", WHOLE_NODES | {"SLURM_GPUS_PER_NODE": "a100:4"}, 2),
        (4, "", FOUR_BY_FOUR | {"SLURM_GPUS_ON_NODE": "1"}, 1),
        (4, "--gpus-per-task 2", FOUR_BY_FOUR | {"SLURM_GPUS_ON_NODE": "4"}, 2),
        (4, "", {}, None),
        (17, "--overcommit", FOUR_BY_FOUR, None),
        (4, "-N2", FOUR_BY_FOUR, None),
        (4, "--distribution cyclic", FOUR_BY_FOUR, None),
    ],
)
def test_srun_gets_the_fewest_nodes_unless_the_user_has_placed_the_ranks(ranks, words, variables, nodes):
    setting = sweep.Setting(ranks=ranks, launcher_args=tuple(words.split()))
    assert placing.flags("srun", setting, variables) == ((f"--nodes={nodes}",) if nodes else ())


def test_ranks_per_node_varies_and_reaches_srun_but_not_the_replay():
    stored = planned('launcher = "srun"\nrepeats = 1\nranks = 6\nvary.ranks_per_node = [2, 4, 8]')
    commands = [runner.command_of(stored.plan, launch).words for launch in stored.launches()]
    assert [" ".join(words[1:5]) for words in commands] == [
        "-n 6 --nodes=3 --ntasks-per-node=2",
        "-n 6 --nodes=2 --ntasks-per-node=3",
        "-n 6 --nodes=1 --ntasks-per-node=6",
    ]
    assert not any("per-node" in word for words in commands for word in words[5:])


def test_each_mpiexec_gets_its_own_option(tmp_path):
    setting = sweep.Setting(ranks=4, ranks_per_node=2)
    (tmp_path / "mpiexec.mpich").symlink_to("mpiexec.hydra")
    assert placing.flags(str(tmp_path / "mpiexec"), setting, {}) == ("-ppn", "2")
    (tmp_path / "ompi_info").touch()
    assert placing.flags(str(tmp_path / "mpiexec"), setting, {}) == ("--map-by", "ppr:2:node")
    assert placing.flags(str(tmp_path / "mpiexec.mpich"), setting, {}) == ("-ppn", "2")
    assert placing.flags("mpiexec", sweep.Setting(ranks=4), FOUR_BY_FOUR) == ()


@pytest.mark.parametrize(
    ("toml", "phrase"),
    [
        ("ranks_per_node = 0", "ranks_per_node must be whole numbers"),
        ("vary.ranks_per_node = [1, 2.5]", "ranks_per_node must be whole numbers"),
        ('launcher = "aprun"\nranks_per_node = 2', "For 'aprun', put its own option"),
        ("ranks = 10\nranks_per_node = 2", "need 5 nodes, and this allocation has 4 nodes"),
    ],
)
def test_a_placement_that_cannot_be_is_refused_before_any_launch(tmp_path, monkeypatch, toml, phrase):
    monkeypatch.setenv("SLURM_JOB_CPUS_PER_NODE", "64(x4)")
    (tmp_path / "s.toml").write_text(toml)
    launching.assert_fails_once(launching.in_process("sweep", "s.toml", "--out", "out", cwd=tmp_path), 2, phrase)
    assert not (tmp_path / "out").exists()


def test_the_script_asks_for_the_most_nodes_and_the_fullest(tmp_path):
    toml = "vary.ranks = [2, 8]\nvary.ranks_per_node = [1, 4]"
    script = slurm_script.write_script(planned(toml, tmp_path), toml, {}).read_text()
    assert "#SBATCH --nodes=8\n#SBATCH --ntasks-per-node=4\n" in script
    assert "--ntasks=" not in script


@pytest.mark.parametrize("name", ["strong", "weak"])
def test_the_scaling_jobs_send_device_buffers_from_full_nodes(name):
    for case in planned((launching.ROOT / f"jobs/{name}.toml").read_text()).plan.cases:
        assert "--gpu-buffers device" in " ".join(case.setting.args)
        assert case.setting.nodes == max(1, case.setting.ranks // 4)


def finished(folder, toml, hosts_by_case):
    """Store each launch as a sweep of format 1 did, with one letter for the host of each rank."""
    stored = planned(f"repeats = 1\n{toml}", folder)
    for launch, hosts in zip(stored.launches(), hosts_by_case, strict=True):
        description = constructed.describe(len(hosts), "real")
        ranks = [msgspec.structs.replace(rank, host=host) for rank, host in zip(description.ranks, hosts, strict=True)]
        launch.folder.mkdir(parents=True)
        constructed.store(launch.folder, blocks=(2,), description=description, ranks=tuple(ranks))
        (launch.folder / sweep.OUTCOME_FILE).write_text('{"status": "ok", "exit_code": 0, "wall_s": 1}')
    return stored


@pytest.mark.parametrize(
    ("toml", "hosts_by_case", "phrase"),
    [
        ("vary.ranks = [2, 4]", ["aa", "aabb"], None),
        ("vary.ranks = [2, 4]", ["ab", "aabb"], "2 ranks ran on 2 nodes with up to 1 on one, although a node holds 2"),
        ('vary.launcher_args = ["-N1", "-N2"]', ["aa", "ab"], None),
        ("vary.ranks_per_node = [1, 2]", ["ab", "aa"], None),
        ("vary.ranks_per_node = [1, 2]", ["aa", "aa"], "on 1 node with up to 2 on one, although ranks_per_node is 1"),
        ("ranks = 4\nranks_per_node = 2", ["aaab"], "up to 3 on one, although ranks_per_node is 2"),
    ],
)
def test_a_launch_on_other_nodes_than_it_should_have_is_pointed_out(tmp_path, toml, hosts_by_case, phrase):
    warnings = explanation.conclude(finished(tmp_path, toml, hosts_by_case)).warnings
    messages = [warning.message for warning in warnings if warning.kind == "placement"]
    assert [phrase in message for message in messages] == ([True] if phrase else [])


def test_the_tables_show_the_placement_that_the_runs_had(tmp_path):
    stored = finished(tmp_path, "vary.ranks = [2, 3]", ["bb", "bba"])
    rows = csv.DictReader(io.StringIO(sweep_files.cases_as_csv(stored)))
    assert [(row["nodes"], row["placement"]) for row in rows] == [("1", "b:2"), ("2", "b:2 a:1")]
    conclusion = explanation.conclude(stored)
    assert [point.nodes for point in conclusion.scaling[0].points] == [(1,), (2,)]
    printed = " ".join(" ".join(text.lines(conclusion)).split())
    assert printed.count("ranks nodes step") == 2


def test_a_run_that_a_killed_sweep_left_gets_its_placement(tmp_path):
    stored = finished(tmp_path, "ranks = 3", ["aab"])
    (launch,) = stored.launches()
    (launch.folder / sweep.OUTCOME_FILE).unlink()
    runner.work_through(stored, lambda: None)
    assert json.loads((launch.folder / sweep.OUTCOME_FILE).read_text())["placement"] == {"a": 2, "b": 1}


def test_a_plan_keeps_its_ranks_per_node_and_a_later_format_is_refused(tmp_path):
    planned_now = planned("ranks_per_node = 2").plan
    (tmp_path / sweep.PLAN_FILE).write_text(documents.as_json(planned_now))
    assert sweep.open_sweep(tmp_path).plan == planned_now
    (tmp_path / sweep.PLAN_FILE).write_text('{"format": 3}')
    with pytest.raises(InputError, match="reads 1 to 2"):
        sweep.open_sweep(tmp_path)
