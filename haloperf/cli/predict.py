"""The `predict` command."""

import argparse
from pathlib import Path

from haloperf import units
from haloperf.cli import output, values
from haloperf.errors import InputError
from haloperf.prediction import predictor
from haloperf.report.text import forecast
from haloperf.results import reading, run

SUMMARY = "predict a stored run's step with planted faults or on other rank counts"
EXAMPLE = "haloperf predict runs/r2b6 --ranks 8,16,64 --between-nodes 2us,25GB/s"

_REACHES: tuple[run.Reach, ...] = ("within-node", "between-nodes")
_MOST_COUNTS = 64
_count = values.within(int, 1, predictor.MOST_RANKS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("path", type=Path, metavar="RUN", help="a run's folder")
    values.add_inject(parser, "a change on top of the run")
    meaning = f"rank counts up to {predictor.MOST_RANKS:,} (default: the run's)"
    parser.add_argument("--ranks", type=_counts, default=(), metavar="N,N,...", help=meaning)
    parser.add_argument("--ranks-per-node", type=_count, metavar="N", help="(default: the run's)")
    for reach in _REACHES:
        meaning = "the cost of such messages: a latency and a bandwidth, or a run that measured it"
        parser.add_argument(f"--{reach}", dest=reach, type=values.name_or_path, metavar="2us,25GB/s|RUN", help=meaning)
    output.add_format(parser)


def execute(options: argparse.Namespace) -> None:
    """Print the predictions."""
    links = {reach: _link(reach, given) for reach in _REACHES if (given := getattr(options, reach))}
    question = predictor.Question(options.inject, options.ranks, options.ranks_per_node, links)
    answer = predictor.predict(reading.open_run(options.path), question)
    output.warn(answer.warnings)
    output.show(options, answer, lambda: forecast.lines(answer))


def _counts(text: str) -> list[int]:
    parts = text.split(",")
    if len(parts) > _MOST_COUNTS:
        raise argparse.ArgumentTypeError(f"expected at most {_MOST_COUNTS} rank counts, got {len(parts)}")
    if any(part.strip().startswith("0") for part in parts[1:]):
        raise argparse.ArgumentTypeError(f"expected counts such as 64,1024 with no comma inside one, got {text!r}")
    return [_count(part) for part in parts]


def _link(reach: run.Reach, given: str) -> run.Link:
    if Path(given).exists():
        link = reading.open_run(Path(given)).description.links.get(reach)
        if link is None or len(link.sizes_bytes) < 2:
            raise InputError(f"--{reach} {given}: that run sent no such halo message.")
        return link
    latency, _, bandwidth = given.partition(",")
    try:
        latency_s, bytes_per_s = units.parse_delay(latency), units.parse_rate(bandwidth)
    except ValueError as error:
        raise InputError(f"--{reach} {given!r} is neither a run nor a pair such as 2us,25GB/s: {error}.") from error
    return run.Link(sizes_bytes=(0, round(bytes_per_s)), times_s=(latency_s, latency_s + 1))
