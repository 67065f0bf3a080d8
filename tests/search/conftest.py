import pytest


@pytest.fixture
def project(project, request, tmp_path_factory):
    """Toy wheels are the same from test to test, so their environments are built once.

    A test with an index keeps a cache of its own, since a later index may get the same port.
    """
    if "index" not in request.fixturenames:
        project.variables["COMPAT_CACHE"] = str(tmp_path_factory.getbasetemp() / "search-cache")
    return project
