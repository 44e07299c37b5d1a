"""Settings for both test folders: which tests are selected, and which may be skipped."""

import os
import re
from pathlib import Path

import hypothesis
import pytest

# A test with one of these markers needs a launcher, a library, hardware or time that its make target provides.
SPECIAL_SET_UPS = {"mpi", "ghex", "icon4py", "slurm", "system_mpi", "cuda", "gpu", "wheel", "slow"}
# A test may be skipped only for the lack of one of these, which its reason must name.
OPTIONAL = ("HALOPERF_SAMPLES", "Chromium")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
# For mutation testing, which needs a failing example but not the smallest.
hypothesis.settings.register_profile("unshrunk", phases=[hypothesis.Phase.generate])

os.environ["HALOPERF_CACHE_DIR"] = str(Path(__file__).parent / ".pytest_cache" / "haloperf")
os.environ["CUPY_CACHE_DIR"] = os.environ["HALOPERF_CACHE_DIR"] + "/cupy"
# The tests start hundreds of processes. Each would compile haloperf anew, and start idle threads that spin.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture
def samples():
    """The folder of public sample files, which are not part of the project."""
    folder = os.environ.get("HALOPERF_SAMPLES")
    if not folder:
        pytest.skip("HALOPERF_SAMPLES is not set")
    return Path(folder)


def pytest_collection_modifyitems(config, items):
    """Deselect each test that needs a special set-up, unless `-m` names all such markers of that test."""
    unavailable = SPECIAL_SET_UPS - set(re.findall(r"\w+", config.option.markexpr))
    selected, deselected = [], []
    for item in items:
        if any(marker.name in unavailable for marker in item.iter_markers()):
            deselected.append(item)
        else:
            selected.append(item)
        if item.get_closest_marker("mpi"):
            # The usual timeout is a signal, which Python cannot handle while a rank is blocked inside MPI.
            item.add_marker(pytest.mark.timeout(method="thread"))
    config.hook.pytest_deselected(items=deselected)
    items[:] = selected


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _failed_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _failed_if_skipped((yield))


def _failed_if_skipped(report):
    """Turn a skip into a failure, because a test that was meant for ranks, a compiler or a GPU must not look green."""
    if report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if not any(name in reason for name in OPTIONAL):
            report.outcome = "failed"
            report.longrepr = f"A skip counts as a failure here: {reason}"
    return report
