"""Messages within and between nodes, and slow links, exactly. Hosts are spelled as one letter for each rank."""

import itertools

import msgspec
import pytest

from haloperf import documents
from haloperf.attribution.runs import explanation
from haloperf.report.text import verdict
from haloperf.results import compatibility, run
from tests.support import constructed, launching, toy_calls
from tests.support.constructed import US, costs_with, microseconds

SIZE_BYTES = 50_000  # Ethernet needs 0.09 ms for one such message, and 0.13 ms for two.


def exchange(rank, peers, line, size_bytes=SIZE_BYTES):
    requests = [rank.irecv(peer, line, tag=line) for peer in peers]
    requests += [rank.isend(peer, line + 1, tag=line, size_bytes=size_bytes) for peer in peers]
    rank.wait(requests, line + 2)


def ring(rank):
    exchange(rank, sorted({(rank.rank - 1) % rank.size, (rank.rank + 1) % rank.size}), 10)


def one_reach_after_the_other(rank):
    """For the hosts aabb."""
    exchange(rank, [rank.rank ^ 1], 10)
    rank.work(0.5)
    exchange(rank, [rank.rank ^ 2], 20)


def recorded(hosts, communicate=ring, within_ms=0.01, between_ms=0.03, slow_ms=None, work_ms=None, **options):
    """`slow_ms` gives some links another time: "ab" stands for both directions, and "a>b" for one."""

    def script(rank):
        for _ in range(24):
            rank.work(work_ms(rank.rank) if work_ms else 2)
            communicate(rank)

    def transfer_ms(sender, receiver):
        first, second = hosts[sender], hosts[receiver]
        for name in (first + second, second + first, f"{first}>{second}"):
            if name in (slow_ms or {}):
                return slow_ms[name]
        return within_ms if first == second else between_ms

    measured = toy_calls.measured(script, size=len(hosts), hosts=hosts, transfer_ms=transfer_ms, **options)
    return explanation.explain(compatibility.by_mode([measured]))


def stored_replay(folder, hosts, wait_us, links=None, mode="real", **changes):
    """A ring of ranks, with two exchanges in a step. `wait_us` has each rank's time from the last arrival on."""
    description = constructed.describe(len(hosts), mode, synchronous=True)
    ranks = [msgspec.structs.replace(rank, host=host) for rank, host in zip(description.ranks, hosts, strict=True)]
    costs = costs_with(wait=lambda rank, step: (wait_us[rank], 0), unpack=(0, 7))
    return constructed.store(folder, costs, description=description, ranks=tuple(ranks), links=links or {}, **changes)


def replayed(*arguments, **options):
    return explanation.explain(compatibility.by_mode([stored_replay(*arguments, **options)]))


def parts_us(explained):
    """Return the parts that are not 0, which must add up to the cause."""
    parts = explained.nodes.communication
    assert sum(part.s for part in parts.values()) == pytest.approx(explained.causes["communication"].s, abs=1e-8)
    return {name: round(time_us) for name, time_us in microseconds(parts).items() if round(time_us)}


def named(explained):
    """Return the slow links, each with its alternatives."""
    links = explained.nodes.slow.links if explained.nodes.slow else ()
    return {"".join(link.nodes): ["".join(pair) for pair in link.alternatives] for link in links}


def printed(explained):
    return " ".join(" ".join(verdict.verdict(explained)).split())


def test_one_node_has_no_such_part():
    explained = recorded("aaaa")
    assert explained.nodes is None
    assert "node" not in printed(explained)


def test_calls_of_one_reach_are_told_apart():
    explained = recorded("aabb", one_reach_after_the_other, between_ms=0.07)
    assert parts_us(explained) == {"within-node": 10, "between-nodes": 70}
    each = {"messages": 4, "bytes": 4 * SIZE_BYTES}
    assert documents.as_builtins(explained)["nodes"]["traffic"] == {"within-node": each, "between-nodes": each}
    assert "within a node 0.01 +-0.00 0.4 % 4 messages a step of 200 kB in all" in printed(explained)
    assert "between nodes 0.07 +-0.00 2.7 %" in printed(explained)
    assert named(explained) == {}


def test_a_recorded_call_that_serves_both_reaches_is_billed_to_neither():
    explained = recorded("aaab", lambda rank: exchange(rank, [peer for peer in range(4) if peer != rank.rank], 10))
    assert [traffic.messages for traffic in explained.nodes.traffic.values()] == [6, 6]
    assert parts_us(explained) == {"mixed": 30}
    assert "between nodes, at least 0.00" in printed(explained)
    assert "it may belong to either row" in printed(explained)


def test_a_collective_of_two_nodes_is_between_nodes():
    def communicate(rank):
        exchange(rank, [rank.rank ^ 1], 10)
        rank.collective(20)

    assert parts_us(recorded("aabb", communicate)) == {"within-node": 10, "between-nodes": 30}


@pytest.mark.parametrize(
    ("wait_us", "expected"),
    [
        (60, {"within-node": 2 * 15, "between-nodes": 2 * 45}),
        (20, {"within-node": 2 * 5, "between-nodes": 2 * 15}),
        (100, {"within-node": 2 * 15, "between-nodes": 2 * 45, "mixed": 2 * 40}),
    ],
)
def test_a_replays_waits_are_parted_as_far_as_the_bare_links_explain_them(tmp_path, wait_us, expected):
    links = {"within-node": constructed.link(5, 10), "between-nodes": constructed.link(15, 30)}
    explained = replayed(tmp_path, "aabb", [wait_us] * 4, links)
    assert parts_us(explained) == expected | {"other": 2 * 7}
    assert explained.nodes.parted_by_bare_links
    assert explained.nodes.traffic["between-nodes"].bytes == 2 * 4 * 1280


def test_nothing_is_told_without_real_messages_or_known_neighbours(tmp_path):
    assert replayed(tmp_path / "empty", "ab", [60, 60], mode="handshake").nodes is None
    guessed = run.Caveat(kind="assumed-neighbours", message="")
    assert replayed(tmp_path / "guessed", "abc", [60] * 3, warnings=(guessed,)).nodes is None


def test_the_only_link_is_held_against_ethernet():
    explained = recorded("ab", slow_ms={"ab": 5})
    (link,) = explained.nodes.slow.links
    assert (link.nodes, link.size_bytes, link.reference) == (("a", "b"), SIZE_BYTES, "ethernet")
    assert (link.blocked_s, link.expected_s, explained.nodes.slow.gain.s) == pytest.approx((5e-3, 9e-5, 4.91e-3), 1e-3)
    assert (
        "The link between a and b is slow: a call that receives 50.0 kB over it is blocked for 5.00 ms, where "
        "10 Gbit/s Ethernet would need about 90.0 us. In the model, that costs 4.91 ms a step (70 %)."
    ) in printed(explained)


@pytest.mark.parametrize(("time_ms", "expected"), [(0.35, {}), (0.37, {"ab": []})])
def test_slow_means_four_times_as_long(time_ms, expected):
    assert named(recorded("ab", slow_ms={"ab": time_ms})) == expected


@pytest.mark.parametrize("link", ["ab", "cd", "af"])
def test_one_slow_link_is_told_from_those_that_share_its_calls(link):
    explained = recorded("abcdef", slow_ms={link: 0.3})
    assert named(explained) == {link: []}
    (slow,) = explained.nodes.slow.links
    assert (slow.reference, slow.expected_s) == ("other-links", pytest.approx(3e-5, 1e-2))
    assert explained.nodes.slow.gain.s == pytest.approx(0.27e-3, 1e-2)


def test_a_link_that_is_slow_one_way_is_named_with_the_other_that_may_be():
    explained = recorded("abcdef", slow_ms={"c>d": 1})
    ((link, alternatives),) = named(explained).items()
    assert {link, *alternatives} == {"cd", "de"}
    assert "looks slow" in printed(explained)


def test_a_node_whose_links_are_all_slow_is_named():
    explained = recorded("abcdef", slow_ms={"bc": 1, "cd": 1})
    assert named(explained).keys() == {"bc", "cd"}
    assert "All end at c." in printed(explained)


def test_a_whole_network_that_is_slow_is_named():
    hosts = "abcde"
    explained = recorded(hosts, between_ms=2)
    links = named(explained)
    assert {*links, *itertools.chain(*links.values())} == {"ab", "bc", "cd", "de", "ae"}
    assert explained.nodes.slow.gain.s == pytest.approx((2 - 0.13) * 1e-3, 1e-2)


def test_a_time_is_slow_or_not_by_the_size_of_its_messages(tmp_path):
    description = constructed.describe(2, "real")
    large = {name: run.ExchangeSummary(dim="cell", bytes_per_point=10_000) for name in description.exchanges}
    assert named(replayed(tmp_path / "large", "ab", [800, 800], exchanges=large)) == {}
    assert named(replayed(tmp_path / "small", "ab", [800, 800])) == {"ab": []}


def test_messages_within_nodes_that_were_never_timed_apart_may_be_the_slow_ones():
    explained = recorded("aabb", slow_ms={"ab": 5})
    assert named(explained) == {"ab": ["aa", "bb"]}
    assert parts_us(explained) == {"mixed": 5000}
    assert "also wait for messages within a, within b" in printed(explained)


def test_time_on_a_slow_link_is_between_nodes_even_in_calls_that_serve_both():
    explained = recorded("aaabbb", slow_ms={"ab": 5})
    assert named(explained) == {"ab": []}
    assert parts_us(explained)["between-nodes"] == pytest.approx(5000 - 130, abs=1)


def test_a_link_is_not_blamed_if_messages_within_nodes_are_as_slow():
    assert named(recorded("aabb", one_reach_after_the_other, within_ms=2, between_ms=3)) == {}


def test_a_slow_link_that_costs_little_is_not_named():
    assert named(recorded("ab", slow_ms={"ab": 1}, work_ms=lambda rank: 100)) == {}


@pytest.mark.parametrize("offset_ms", [0, 1e6, -9, 9])
def test_neither_a_late_rank_nor_a_clock_offset_makes_a_link_slow(offset_ms):
    options = {"work_ms": lambda rank: 2 + 10 * rank, "clock": lambda rank, time_ms: time_ms + rank * offset_ms}
    explained = recorded("ab", **options)
    assert (named(explained), explained.late_rank) == ({}, 1)


def test_a_slow_link_is_named_across_a_clock_offset():
    explained = recorded("ab", slow_ms={"ab": 5}, clock=lambda rank, time_ms: time_ms + rank * 1e6)
    assert named(explained) == {"ab": []}


def test_a_replay_names_a_link_that_its_bare_messages_did_not_use(tmp_path):
    links = {"within-node": constructed.link(1, 1), "between-nodes": constructed.link(5, 5)}
    stored = stored_replay(tmp_path, "aabbccdd", [10, 10, 10, 900, 900, 10, 10, 10], links)
    told = launching.json_of("explain", stored.folder)["nodes"]
    (link,) = told["slow"]["links"]
    assert (link["nodes"], link["alternatives"]) == (["b", "c"], [])
    assert (link["blocked_s"], link["expected_s"]) == pytest.approx((900 * US, 10 * US), 1e-3)
    assert told["slow"]["gain"]["s"] == pytest.approx(2 * 890 * US, 1e-3)
    assert "The link between b and c is slow" in " ".join(launching.haloperf("explain", stored.folder).stdout.split())


@pytest.mark.parametrize(("core_wait_us", "is_doubtful"), [(500, False), (1500, True), (3500, None)])
def test_waiting_for_a_core_puts_a_slow_link_in_doubt(tmp_path, core_wait_us, is_doubtful):
    def wait_for_the_core(block):
        block.stalled_s[1, :, -1] = core_wait_us * US

    explained = replayed(tmp_path, "ab", [800, 800], spoil=wait_for_the_core)
    assert (explained.nodes.slow and explained.nodes.slow.is_doubtful) == is_doubtful
    assert ("for its core, which can look the same" in printed(explained)) == bool(is_doubtful)


def test_a_librarys_whole_call_is_not_held_against_ethernet(tmp_path):
    opaque = {"X": run.ExchangeSummary(dim="cell", bytes_per_point=64, opaque=True)}
    assert named(replayed(tmp_path / "two", "ab", [800, 800], exchanges=opaque)) == {}
    assert named(replayed(tmp_path / "five", "abcde", [800, 800, 60, 60, 60], exchanges=opaque)) == {"ab": []}
