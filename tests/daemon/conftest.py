import pytest

from tests.support.daemon import scoped_daemon


@pytest.fixture
def daemon(tmp_path):
    """A scoped dipecsd that the test starts."""
    with scoped_daemon(tmp_path) as daemon:
        yield daemon
