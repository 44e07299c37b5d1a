"""Facts, the sentences that are spelled from them, and the facts of runs that hold only the sentences."""

import json

import msgspec
import pytest

from haloperf.results import provenance, reading
from haloperf.results.provenance import Fact
from tests.support import launching

FACTS = (
    provenance.measured("the host's timeline"),
    provenance.modelled("kernel times", "the same profile", cause="compute"),
    provenance.measured("links", "15 repeats"),
    provenance.modelled("the workload's imbalance"),
)
RELEASED_RUNS = sorted((launching.ROOT / "tests/released").rglob("run.json"))


def test_the_constructors_set_the_origin():
    assert provenance.measured("a", "b") == Fact("a", "measured", "b", None)
    assert provenance.modelled("a", "b", "python") == Fact("a", "modelled", "b", "python")


def test_a_sentence_lists_the_facts_of_one_origin_in_order():
    assert provenance.spelled(FACTS, "measured") == "the host's timeline; links (15 repeats)"
    assert provenance.spelled(FACTS, "modelled") == "kernel times (the same profile); the workload's imbalance"
    assert provenance.spelled(FACTS[:1], "modelled") == "nothing"


def test_without_sources_a_quantity_is_named_once():
    facts = (*FACTS, provenance.modelled("kernel times", "another profile"))
    assert provenance.spelled(facts, "modelled", with_sources=False) == "kernel times; the workload's imbalance"
    assert provenance.spelled(facts, "modelled").count("kernel times") == 2


def test_joining_keeps_each_fact_once_at_its_first_place():
    assert provenance.joined([FACTS[2:], FACTS, ()]) == (*FACTS[2:], *FACTS[:2])


def test_a_sourced_result_spells_its_sentences_and_survives_json():
    result = provenance.Sourced(provenance=FACTS[:2], measured="overruled")
    assert (result.measured, result.modelled) == ("the host's timeline", "kernel times (the same profile)")
    assert msgspec.json.decode(msgspec.json.encode(result), type=provenance.Sourced) == result


def test_migration_finds_sources_and_causes():
    facts = provenance.migrated(
        "the host's timeline; pack and unpack",
        "Python's cost per program, from the dace profile (a study); kernel times (the same profile); "
        "staging (10 us + 25 GB/s); injected faults (host=1us, jitter=0.1); the workload's imbalance",
    )
    assert facts == (
        Fact("the host's timeline", "measured"),
        Fact("pack and unpack", "measured"),
        Fact("Python's cost per program, from the dace profile", "modelled", "a study", "python"),
        Fact("kernel times", "modelled", "the same profile", "compute"),
        Fact("staging", "modelled", "10 us + 25 GB/s"),
        Fact("injected faults (host=1us, jitter=0.1)", "modelled"),
        Fact("the workload's imbalance", "modelled"),
    )


@pytest.mark.parametrize("source", ["one job; two logs", "timers (of May)", "two\nlines"])
def test_migration_keeps_an_awkward_source_whole(source):
    facts = provenance.migrated("all", f"Python's cost per program ({source}); the workload's imbalance")
    assert [fact.source for fact in facts] == [None, source, None]


@pytest.mark.parametrize("text", ["nothing", "a profile ()", "a (b; c (d)); e", "a) b; (c", "a (b) c"])
def test_migrated_facts_spell_the_same_sentences(text):
    facts = provenance.migrated(text, text)
    assert (provenance.spelled(facts, "measured"), provenance.spelled(facts, "modelled")) == (text, text)


def test_released_runs_gain_facts_that_spell_their_sentences():
    assert RELEASED_RUNS
    for path in RELEASED_RUNS:
        stored = json.loads(path.read_text())
        facts = reading.open_run(path).description.provenance
        for origin in ("measured", "modelled"):
            assert provenance.spelled(facts, origin) == stored[origin]
