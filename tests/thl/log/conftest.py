import os

import pytest

from thl.log import Keyring, generate_key


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "thl"


@pytest.fixture
def keys(tmp_path):
    generate_key(tmp_path / "key")
    return Keyring.load(tmp_path / "key")


@pytest.fixture
def no_sync(monkeypatch):
    """For tests that reopen a log thousands of times, and do not depend on what reaches the disk."""
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(os, "fdatasync", lambda _: None)
