import pytest

from tests.support.daemon import list_in_menu, scoped_daemon


@pytest.fixture
def daemon(tmp_path):
    """A scoped dipecsd that the test starts. A program named beta is in its menu."""
    list_in_menu(tmp_path, "beta")
    with scoped_daemon(tmp_path) as daemon:
        yield daemon
