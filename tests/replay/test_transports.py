"""Rankings, the traffic matrix and overlap, on constructed runs; and GHEX's calls, on a mock."""

import contextlib
import sys
import types
from unittest import mock

import numpy as np
import pytest
import xarray

from haloperf.devices import selection
from haloperf.errors import InputError
from haloperf.replay import transport_choice
from haloperf.replay.exchange import ghex, transport
from haloperf.report.text import verdict
from haloperf.system import gpu_aware
from haloperf.workload.grid import interior, mesh
from tests.support import building, constructed
from tests.support.constructed import US, costs_with, describe, explained


def test_transports_are_ranked_and_held_against_the_link(tmp_path):
    costs = {
        "p2p": costs_with(pack=(0, 100), wait=(300, 0)),
        "neighbor": costs_with(wait=(50, 0)),
        "shared": costs_with(wait=(50, 0)),
    }
    options = {
        "description": describe(transport="p2p,neighbor,shared"),
        "links": {"within-node": constructed.link(10, 190)},
    }
    explanation = explained(tmp_path, costs, **options)
    assert [(s.name, round(s.behind.s / US), s.measurably_behind) for s in explanation.transports] == [
        ("neighbor", 0, False), ("shared", 0, False), ("p2p", 700, True),
    ]  # fmt: skip
    (cost,) = explanation.transports[-1].exchanges
    assert (cost.whole.s, cost.messages.s, cost.bare_link_s) == pytest.approx((400 * US, 300 * US, 200 * US))
    assert explanation.step_s == pytest.approx(3900 * US)
    assert verdict.verdict(explanation)[-2].endswith("no measurable difference from neighbor")


def test_the_traffic_matrix_is_stored(tmp_path):
    constructed.store(tmp_path, description=describe(ranks=4))
    with xarray.open_dataset(tmp_path / "samples.nc", group="traffic") as traffic:
        rows = np.column_stack([traffic[name] for name in ("sender", "receiver", "bytes", "messages")])
    assert rows.tolist() == [[a, b, 2 * 1280, 2] for a in range(4) for b in range(4) if (a - b) % 2]


def test_the_overlap_remedy_equals_an_overlapped_run_which_says_what_it_hides(tmp_path):
    def costs(event, rank, step):
        if event.name == "short":
            return 200, 300 * {"interior": 7 / 8, "rim": 1 / 8, "divisible": 1}[event.part]
        return (400, 0) if event.kind == "wait" else constructed.plain_costs(event, rank, step)

    plain, overlapped = (
        explained(tmp_path / str(on), costs, description=describe(latency_us=400, overlap=on)) for on in (False, True)
    )
    gain = next(remedy.gain for remedy in plain.remedies if remedy.name == "overlap")
    assert plain.step_s - overlapped.step_s == pytest.approx(gain.s) == pytest.approx(462.5 * US)
    assert "Overlap hides 462 us of 800 us of communication." in verdict.sentences(overlapped)


def test_no_table_reaches_the_halo_from_the_interior():
    subdomain = interior.first(building.decomposition(3, 3).subdomain(1))
    for name in mesh.TableName.__args__:
        source, target = (subdomain.points[dim] for dim in mesh.table_dims(name))
        assert source.owned / 2 < source.interior < source.owned
        assert subdomain.gather_table(name)[:, : source.interior].max() < target.owned


def test_options_that_cannot_act_are_warned_of():
    settings = describe(transport="p2p,shared", buffers="reallocated").settings
    first, second = (caveat.message for caveat in transport_choice.caveats(settings, building.step()))
    assert ("does not act on shared" in first, "only on a GPU" in second) == (True, True)


def test_ghex_refuses_two_exchanges_in_flight():
    text = building.TINY_WORKLOAD.replace('{ exchange = "X" }', '{ start = "X" }, { exchange = "Y" }, { finish = "X" }')
    step = building.step(text.replace("[exchanges]", '[exchanges]\nY = { dim = "edge", fields = ["c"] }'))
    with pytest.raises(InputError, match="Y starts during another"):
        transport_choice.resolve(describe(transport="ghex", device="cpu").settings, step)


@pytest.mark.parametrize("rebuild", [False, True])
@pytest.mark.parametrize("scheduled", [False, True])
def test_ghex_is_called_as_icon4py_calls_it(cupy, monkeypatch, rebuild, scheduled):
    library = mock.MagicMock()
    for name in ("ghex", "ghex.context", "ghex.unstructured"):
        monkeypatch.setitem(sys.modules, name, library)
    library.unstructured.DomainDescriptor().size.return_value = 5
    plan = building.plan(stencils=False)
    device = selection.create("cuda", plan, staged=False)
    way = types.SimpleNamespace(comm=types.SimpleNamespace(rank=0, size=2), delayed=lambda plain, *_: plain)
    chosen = ghex.Ghex(way, device, contextlib.ExitStack(), rebuild=rebuild, scheduled=scheduled)
    channel = chosen.channel(transport.routes(plan)[0])
    library.reset_mock()
    channel.post()
    channel.wait()
    calls = library.unstructured.make_communication_object.return_value.mock_calls
    assert [call[0] for call in calls] == (
        ["schedule_exchange", "schedule_exchange().schedule_wait"] if scheduled else ["exchange", "exchange().wait"]
    )
    assert all(call.args[0] is device.stream for call in calls) if scheduled else calls[1].args == ()
    assert library.unstructured.make_field_descriptor.call_count == 2 * rebuild


@pytest.mark.parametrize(
    ("vendor", "functions", "phrase"),
    [
        ("MPICH", {"MPIX_GPU_query_support": lambda kind, answer: setattr(answer._obj, "value", kind == 0)}, None),
        ("MPICH", {"MPIX_GPU_query_support": lambda kind, answer: 0}, "MPIR_CVAR_ENABLE_GPU"),
        ("MPICH", {"MPIX_Query_cuda_support": lambda: pytest.fail("an old MPICH aborts here")}, "CUDA-aware"),
        ("Open MPI", {"MPIX_Query_cuda_support": lambda: 1}, None),
        ("Open MPI", {"MPIX_Query_cuda_support": lambda: 0}, "ompi_info"),
    ],
)
def test_each_library_is_asked_in_its_own_way(monkeypatch, vendor, functions, phrase):
    monkeypatch.setattr(gpu_aware.MPI, "get_vendor", lambda: (vendor, (4, 0, 0)))
    monkeypatch.setattr(gpu_aware.ctypes, "CDLL", lambda path: types.SimpleNamespace(**functions))
    assert gpu_aware.obstacle() is None if phrase is None else phrase in gpu_aware.obstacle()
