import gc
import time

import pytest

from haloperf.recording import public, termination


@pytest.fixture
def forget(monkeypatch):
    """Return a function that makes the process start a new recording. Signals stay those of pytest."""
    callbacks = list(gc.callbacks)
    monkeypatch.setattr(termination, "guard", lambda rescue: None)

    def forget():
        public._recorder.cache_clear()
        public.region.cache_clear()
        public._pushed.clear()
        public._is_off = False
        gc.callbacks[:] = callbacks

    forget()
    yield forget
    forget()


@pytest.fixture
def spend(monkeypatch, forget):
    """Start a new recording, whose clock moves only by the milliseconds that the test spends."""
    now = [100.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    return lambda ms: now.__setitem__(0, now[0] + ms * 1e-3)
