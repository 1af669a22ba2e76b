import os

import pytest


@pytest.fixture
def name():
    """For a service, a schema or an account on servers that other tests use too."""
    return f"t{os.urandom(5).hex()}"
