"""Logs that were compressed, or that arrive through a pipe."""

import gzip
import os
import struct
import threading
from pathlib import Path

import pytest

from haloperf.errors import InputError
from haloperf.readers import detection, scanning, streams

LOGS = Path(__file__).parents[1] / "logs"
DAT = struct.pack("<dII4sQddI", 10.0, 36, 4, b"halo", 5, 2.0, 0.0, 0)
CONTENTS = {name: (LOGS / name).read_bytes() for name in ("icon.log", "gt4py.json", "timers.csv")}
CONTENTS |= {"kokkos.dat": DAT, "long.log": b"step done\n" * 20_000 + CONTENTS["icon.log"]}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="job"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


@pytest.fixture
def piped():
    """Give bytes the way process substitution does. The first arrives alone."""
    writers = []

    def write(descriptor, content):
        with os.fdopen(descriptor, "wb") as file:
            file.write(content[:1])
            file.flush()
            file.write(content[1:])

    def pipe(content):
        reading, writing = os.pipe()
        writers.append((reading, threading.Thread(target=write, args=(writing, content))))
        writers[-1][1].start()
        return Path(f"/dev/fd/{reading}")

    yield pipe
    for reading, writer in writers:
        with os.fdopen(reading, "rb") as rest:
            rest.read()
        writer.join()


def timers(path):
    [report] = detection.read([path])
    return report.timers


@pytest.mark.parametrize("name", CONTENTS)
def test_gzip_and_pipes_give_the_same_timers(saved, piped, name):
    plain = CONTENTS[name]
    in_two_members = gzip.compress(plain[:9]) + gzip.compress(plain[9:])
    expected = timers(saved(plain))
    assert [timers(path) for path in (saved(in_two_members), piped(plain), piped(in_two_members))] == [expected] * 3


def test_a_folder_may_hold_compressed_files_of_ranks(saved, tmp_path):
    for rank in (3, 7):
        table = f"Region  Self (s)  Total (s)  Overhead (s)  Calls\nmain@0  1.0  {rank}.0  0.0  1\n"
        saved(gzip.compress(table.encode()), f"vernier-output-{rank}.gz")
    assert timers(tmp_path)[0].totals_s == {3: 3, 7: 7}


@pytest.mark.parametrize("name", CONTENTS)
def test_a_cut_or_damaged_gzip_file_is_refused_by_its_cause(saved, name):
    whole = gzip.compress(CONTENTS[name])
    for cut in (5, len(whole) // 2, -2):
        with pytest.raises(InputError, match="gzip file that is cut off"):
            timers(saved(whole[:cut]))
    for damaged in (whole[:-8] + bytes(8), whole[:10] + b"\xff" + whole[11:]):
        with pytest.raises(InputError, match="damaged gzip file"):
            timers(saved(damaged))


@pytest.mark.parametrize(
    ("name", "what"),
    [("icon.log", "a log"), ("gt4py.json", "JSON"), ("kokkos.dat", "a .dat file"), ("timers.csv", "a CSV file")],
)
def test_the_limits_hold_for_what_is_unpacked_or_piped(saved, piped, monkeypatch, name, what):
    monkeypatch.setattr(detection, "MOST_LOG_BYTES", 2 * 10**6)
    monkeypatch.setattr(scanning, "MOST_REPORT_BYTES", 10**6 if what != "a log" else 10**7)
    content = CONTENTS[name] + b" " * 2 * 10**6
    for path in (saved(gzip.compress(content)), piped(content)):
        with pytest.raises(InputError, match=f"larger than the limit of {2 if what == 'a log' else 1} MB for {what}"):
            timers(path)


def test_a_pipe_without_a_writer_and_a_device_do_not_hang(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "_WRITER_TIMEOUT_S", 0)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="is empty"):
        timers(tmp_path / "pipe")
    with pytest.raises(InputError, match="neither a regular file nor a pipe"):
        timers(Path(os.devnull))
