import pytest

from interop.origin import running_origin
from support.certificates import issue_certificates
from support.sidecar import running_sidecar


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return issue_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def origin(tmp_path_factory, certificates):
    with running_origin(tmp_path_factory.mktemp("origin"), certificates) as running:
        yield running


@pytest.fixture
def sidecar(tmp_path, origin, certificates):
    """A sidecar of the test's own in front of `origin`, so its audit file holds this test's calls alone."""
    spec = {"servers": [origin.declaration("http"), origin.declaration("https")]}
    options = ["--upstream-ca", certificates.ca]
    with running_sidecar(tmp_path / "sidecar", spec, "staging", options=options) as running:
        yield running


@pytest.fixture(params=["http", "https"])
def base_url(request, origin):
    return origin.url(request.param)
