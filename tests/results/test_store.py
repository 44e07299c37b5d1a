import json

import numpy as np
import pytest
import xarray

from haloperf.attribution.runs import explanation
from haloperf.errors import InputError
from haloperf.results import compatibility, reading, writing
from tests.support import constructed


def unfinished(folder):
    description, writer = constructed.describe(mode="real"), writing.RunWriter(folder)
    writer.begin(2, description.events, description.timers)
    writer.append("real", constructed.simulate(description, "real", 2))
    return writer, description


def explain(folder):
    return explanation.explain(compatibility.by_mode([reading.open_run(folder)]))


def test_samples_open_in_xarray_by_rank_step_and_timer(tmp_path):
    constructed.store(tmp_path)
    with xarray.open_dataset(tmp_path / "samples.nc") as data:
        step_s = data.timer_s.sel(timer="integrate_nh")
        assert dict(step_s.sizes) == {"rank": 2, "step": 40}
        np.testing.assert_allclose(step_s.where(data["mode"] == "none", drop=True), 2700e-6)


def test_samples_open_as_a_tree_with_the_warm_up_on_an_axis_of_its_own(tmp_path):
    writer, description = unfinished(tmp_path)
    writer.append("real", constructed.simulate(description, "real", 3), warmup=True)
    with xarray.open_datatree(writer.commit(description) / "samples.nc") as tree:
        assert tree["timer_s"].sel(timer="integrate_nh").sizes == {"rank": 2, "step": 2}
        assert tree["warmup/timer_s"].sel(timer="integrate_nh").sizes == {"rank": 2, "warmup_step": 3}
        assert tree["traffic/sender"].values.tolist() == [0, 1]


def test_chunks_hold_every_step_once_in_order(tmp_path, monkeypatch):
    stored = constructed.store(tmp_path, lambda event, rank, step: (step, 0), blocks=(2, 2, 2, 1))
    monkeypatch.setattr(reading, "_VALUES_PER_CHUNK", 2 * 2 * 2 * len(stored.description.events))
    firsts = [(chunk.host_s[0, :, 0] * 1e6).round().tolist() for chunk in stored.chunks("none")]
    assert firsts == [[0, 1, 2, 3], [4, 5], [6]]


def test_a_run_is_never_overwritten(tmp_path):
    constructed.store(tmp_path)
    with pytest.raises(InputError, match="already holds a run"):
        writing.RunWriter(tmp_path)


def test_two_jobs_that_race_for_a_folder_both_keep_their_run(tmp_path):
    jobs = [unfinished(tmp_path), unfinished(tmp_path)]
    first, second = (writer.commit(description) for writer, description in jobs)
    assert first == second.parent == tmp_path
    assert [explain(folder).steps for folder in (first, second)] == [{"real": 2}] * 2


def test_an_unfinished_run_does_not_open_and_does_not_block_the_next(tmp_path):
    writer, _ = unfinished(tmp_path)
    with pytest.raises(InputError, match="did not finish"):
        reading.open_run(tmp_path)
    assert constructed.store(tmp_path).folder == tmp_path
    writer.discard()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run.json", "samples.nc"]


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda run: run.update(format=99), "has format 99"),
        (lambda run: run.pop("events"), "missing required field `events`"),
        (lambda run: run["timers"][0].update(calls=[[999]]), "event that does not exist"),
        (lambda run: run["ranks"].pop(), "neighbour that does not exist"),
        (lambda run: run["ranks"].append(run["ranks"][0]), "not those of run.json"),
    ],
)
def test_an_edited_description_is_refused(tmp_path, edit, reason):
    constructed.store(tmp_path)
    description = json.loads((tmp_path / "run.json").read_text())
    edit(description)
    (tmp_path / "run.json").write_text(json.dumps(description))
    with pytest.raises(InputError, match=reason):
        explain(tmp_path)


@pytest.mark.parametrize("name", ["run.json", "samples.nc"])
def test_a_file_that_is_cut_off_is_refused(tmp_path, name):
    constructed.store(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-300])
    with pytest.raises(InputError, match=f"{name} is .*damaged"):
        explain(tmp_path)


@pytest.mark.parametrize(
    ("names", "value", "phrase"),
    [
        (["device_start_s"], float("nan"), "'device_start_s' holds values that are not times"),
        (["device_start_s"], 1e37, "'device_start_s' holds values that are not times"),
        (["start_s", "host_s"], 0, "its steps take no time"),
    ],
)
def test_impossible_times_are_refused(tmp_path, names, value, phrase):
    with pytest.raises(InputError, match=phrase):
        constructed.explained(tmp_path, spoil=lambda block: [getattr(block, name).fill(value) for name in names])
