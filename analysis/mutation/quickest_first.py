"""A pytest plugin for `make mutation`, which would take many hours if each mutant met all tests in any order."""

import json
import os
from pathlib import Path

import pytest

_DURATIONS = Path("mutmut-stats.json")
# These take seconds each without Numba, so only the mutants that nothing else reaches meet them.
_WHOLE_PREDICTIONS = ("tests/prediction/test_predict.py", "tests/prediction/test_forecast.py")
_NEED_WHOLE_PREDICTIONS = ("haloperf.prediction.predictor", "haloperf.prediction.injection")
_QUICK_S = 1.0


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Run a mutant's tests from the quickest to the slowest, since the first failure ends them."""
    mutant = os.environ.get("MUTANT_UNDER_TEST", "")
    if not mutant.startswith("haloperf."):
        return
    durations_s = json.loads(_DURATIONS.read_text())["duration_by_test"]
    items.sort(key=lambda item: durations_s[item.nodeid])
    if not mutant.startswith(_NEED_WHOLE_PREDICTIONS):
        items[:] = [
            item
            for item in items
            if durations_s[item.nodeid] < _QUICK_S or not item.nodeid.startswith(_WHOLE_PREDICTIONS)
        ]
