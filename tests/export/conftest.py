import contextlib

import pytest


@pytest.fixture
def one_worker_for_all(pool, monkeypatch):
    for module in ("exporting", "predicting"):
        monkeypatch.setattr(
            f"harness.export.{module}.start_pool", lambda *_, **__: contextlib.nullcontext(pool)
        )
