import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public test data, which is not part of the project."""
    folder = os.environ.get("DIPECS_TEST_DATA")
    if not folder:
        pytest.skip("DIPECS_TEST_DATA is unset")
    return Path(folder)
