"""A disk or a quota without room for a run."""

import errno
import os
import shutil
import types

import pytest

from haloperf.errors import InputError
from haloperf.results import disk_space, writing
from tests.support import constructed


def leave_free(monkeypatch, free_bytes, total_bytes=10**12):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: types.SimpleNamespace(total=total_bytes, free=free_bytes))


def failing_with(code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    return fail


def begun(folder, steps, ranks=2):
    description, writer = constructed.describe(ranks, "real"), writing.RunWriter(folder)
    writer.begin(ranks, description.events, description.timers, steps)
    return writer, description


def test_a_full_disk_is_called_full_and_no_folder_is_left(tmp_path, monkeypatch):
    leave_free(monkeypatch, 0)
    with pytest.raises(InputError, match="its disk is full"):
        writing.RunWriter(tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_run_that_will_not_fit_is_refused_before_its_first_step(tmp_path, monkeypatch):
    leave_free(monkeypatch, 3_000_000)
    writer, _ = begun(tmp_path / "short", 100)
    assert writer.has_room_for(100)
    assert not writer.has_room_for(50_000)
    writer.discard()
    with pytest.raises(InputError, match=r"needs about \S+ MB in .*long, and only 3\S* MB is free"):
        begun(tmp_path / "long", 50_000)


@pytest.mark.parametrize(("ranks", "steps"), [(2, 3000), (70, 100)])
def test_the_room_that_is_asked_for_is_enough_and_at_most_three_times_too_much(tmp_path, monkeypatch, ranks, steps):
    asked_bytes = []
    monkeypatch.setattr(disk_space, "shortage", lambda folder, size_bytes: asked_bytes.append(size_bytes))
    writer, description = begun(tmp_path, steps, ranks)
    block = constructed.simulate(description, "real", steps // 10)
    for _ in range(10):
        writer.append("real", block)
    used_bytes = sum(file.stat().st_size for file in writer.commit(description).iterdir())
    assert used_bytes <= asked_bytes[-1] <= 3 * used_bytes


def test_a_quota_is_found_although_the_disk_has_room(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "posix_fallocate", failing_with(errno.EDQUOT), raising=False)
    assert os.strerror(errno.EDQUOT) in disk_space.shortage(tmp_path, 1000)


def test_a_file_system_that_tells_nothing_is_not_called_full(tmp_path, monkeypatch):
    leave_free(monkeypatch, 0, total_bytes=0)
    monkeypatch.setattr(os, "posix_fallocate", failing_with(errno.EOPNOTSUPP), raising=False)
    assert disk_space.shortage(tmp_path, 1000) is None
