"""Shared by all test folders."""

import os
from pathlib import Path

import hypothesis
import pytest

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

os.environ["HALOPERF_CACHE_DIR"] = str(Path(__file__).parent / ".pytest_cache" / "haloperf")
os.environ["CUPY_CACHE_DIR"] = os.environ["HALOPERF_CACHE_DIR"] + "/cupy"


@pytest.fixture
def samples():
    """The folder of public sample files, which are not part of the project."""
    if not (folder := os.environ.get("HALOPERF_SAMPLES")):
        pytest.skip("HALOPERF_SAMPLES is not set")
    return Path(folder)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    """Fail what was meant to run on ranks, a compiler or a GPU and was skipped: that must not look green."""
    report = yield
    if report.skipped and "mpi_tests" in item.path.parts and "samples" not in item.fixturenames:
        report.outcome, report.longrepr = "failed", f"A skip counts as a failure here: {report.longrepr[2]}"
    return report
