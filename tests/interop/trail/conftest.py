import pytest

from interop.trail.pod import Pod
from support.locations import built_program
from support.store import prepared_store


@pytest.fixture
def store(request, tmp_path):
    """Not started yet. On SQLite, unless the test's parameter says postgres."""
    database = getattr(request, "param", "sqlite")
    with prepared_store(tmp_path, built_program("callward").parent, database) as prepared:
        yield prepared


@pytest.fixture
def pod(store):
    """Not started yet."""
    return Pod(store)


@pytest.fixture
def running(store, pod):
    store.start()
    pod.start()
