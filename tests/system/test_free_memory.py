"""Limits on memory, from mocks of the kernel's files."""

import types

import pytest

from haloperf import free_memory
from haloperf.errors import InputError
from haloperf.replay import preparation
from haloperf.workload.grid import generated

MB = 10**6
NODE_BYTES = 64_000 * MB


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """A function that puts this process into groups, given the files of each."""
    monkeypatch.setattr(free_memory, "_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(free_memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(free_memory.psutil, "virtual_memory", lambda: types.SimpleNamespace(available=NODE_BYTES))

    def join(membership, files):
        for name, content in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return join


@pytest.mark.parametrize(
    ("membership", "files", "free_mb"),
    [
        pytest.param("0::/job/task", {"job/task/memory.max": "max"}, 64_000, id="no limit"),
        pytest.param(
            "0::/job/task",
            {"job/task/memory.max": "max", "job/memory.max": 900 * MB, "job/memory.current": 200 * MB},
            700,
            id="a limit further up",
        ),
        pytest.param(
            "0::/",
            {"memory.max": 900 * MB, "memory.current": 800 * MB, "memory.stat": f"anon 5\ninactive_file {500 * MB}"},
            600,
            id="cached files count as free",
        ),
        pytest.param("0::/a", {"a/memory.max": 900 * MB, "a/memory.high": 300 * MB}, 300, id="throttling"),
        pytest.param("0::/a", {"a/memory.high": 300 * MB, "a/memory.current": 310 * MB}, 0, id="over the limit"),
        pytest.param(
            "5:cpu:/other\n4:memory:/job\n0::/",
            {
                "memory/job/memory.limit_in_bytes": 500 * MB,
                "memory/job/memory.usage_in_bytes": 100 * MB,
                "memory/other/memory.limit_in_bytes": MB,
            },
            400,
            id="version 1",
        ),
        pytest.param(
            "4:memory:/docker/abc",
            {
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/memory.stat": f"hierarchical_memory_limit {50 * MB}",
            },
            50,
            id="version 1 in a container",
        ),
    ],
)
def test_the_tightest_limit_comes_first(cgroups, membership, files, free_mb):
    cgroups(membership, files)
    assert free_memory.allowances()[0].free_bytes == free_mb * MB


def test_a_system_without_cgroups_has_only_its_node(cgroups):
    assert free_memory.allowances() == [free_memory.Allowance("node", NODE_BYTES)]


def test_a_limit_is_held_against_the_ranks_that_share_it(cgroups):
    def demands(*groups):
        for group in groups:
            cgroups(f"0::/{group}", {f"{group}/memory.max": 500 * MB})
            yield 300 * MB, free_memory.allowances()

    preparation.require_room_for_fields(list(demands("first", "second")))
    with pytest.raises(InputError, match=r"take 600 MB on this node, and 500 MB is free under a cgroup's memory limit"):
        preparation.require_room_for_fields(list(demands("first", "first")))


def test_a_grid_is_not_generated_beyond_the_limit(cgroups, tmp_path, monkeypatch):
    monkeypatch.setenv("HALOPERF_CACHE_DIR", str(tmp_path))
    cgroups("0::/", {"memory.max": 10 * MB})
    with pytest.raises(InputError, match=r"Generating R3B6 .* cgroup's memory limit of 10"):
        generated.global_grid(3, 6)
