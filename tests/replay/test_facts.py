"""What a replay says that it measured and modelled."""

import msgspec
import pytest

from haloperf.replay import facts
from haloperf.results import provenance, reading
from tests.support import building, launching

RELEASED = launching.ROOT / "tests/released/cccddc7"
PYTHON = "Python's cost per program, spent as busy host time, from the mine profile (made up)"
WITH_COST = building.TINY_WORKLOAD.replace('["a", "b"] }', '["a", "b"], cost = { start_us = 1, finish_us = 2 } }')


def sentences(text=building.TINY_WORKLOAD, ranks=2, **changes):
    usual = {"mode": "all", "device": "cpu", "kernels": "stencil", "inject": ()}
    settings = msgspec.structs.replace(reading.open_run(RELEASED / "replay").description.settings, **usual | changes)
    listed = facts.facts_of(settings, building.step(text), ranks)
    return provenance.spelled(listed, "measured"), provenance.spelled(listed, "modelled")


@pytest.mark.parametrize("folder", ["replay", "replay-cpu", "replay-crowded"])
def test_the_facts_are_those_of_a_released_run(folder):
    stored = reading.open_run(RELEASED / folder).description
    step = building.step(stored.workload_toml, profile=stored.settings.profile)
    assert facts.facts_of(stored.settings, step, len(stored.ranks)) == stored.provenance


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "the host's timeline; MPI messages; synthetic stencils on the cpu device; pack and unpack"),
        ({"mode": "handshake"}, "the host's timeline; MPI messages; synthetic stencils on the cpu device"),
        ({"mode": "sync-only"}, "the host's timeline; synthetic stencils on the cpu device"),
        ({"ranks": 1}, "the host's timeline; synthetic stencils on the cpu device"),
    ],
)
def test_only_what_runs_is_measured(changes, expected):
    assert sentences(**changes) == (expected, PYTHON)


def test_an_allreduce_is_measured_where_it_runs():
    assert "; MPI allreduces between host buffers;" in sentences(building.REDUCING_WORKLOAD, mode="handshake")[0]
    assert sentences(building.REDUCING_WORKLOAD, mode="sync-only") == sentences(mode="sync-only")
    assert sentences(building.REDUCING_WORKLOAD, ranks=1) == sentences(ranks=1)


def test_the_emulated_device_models_its_copies_and_names_the_faults():
    changes = {"gpu_buffers": "device", "precision": "float32", "inject": ("host=1us", "jitter=0.1")}
    assert sentences(device="emulated", kernels="timed", **changes) == (
        "the host's timeline; MPI messages between host buffers",
        f"{PYTHON}; kernel times (the same profile, scaled by local points); "
        "precision and layout are taken not to change them; pack and unpack (5 us + 200 GB/s); "
        "injected faults (host=1us, jitter=0.1)",
    )


def test_a_calibrated_workload_models_its_exchanges_and_imbalance():
    text = WITH_COST.replace("levels = 4", "levels = 4\nassumed = true\nscaled = false\n[imbalance]\nslowest = 1.1")
    assert sentences(text, kernels="timed") == (
        "the host's timeline; MPI messages",
        f"{PYTHON}; kernel times (the same profile); exchanges with a cost in the workload, as busy host time around "
        "empty messages; the workload's imbalance; the profile is assumed to hold for this grid",
    )
