import pytest

from tests.processes import Postgres, postgres_server


@pytest.fixture(scope="session")
def postgres(require):
    require(Postgres.is_installed(), "PostgreSQL's server")
    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.postgres)])
def storage(request, tmp_path, monkeypatch):
    """An empty database of each kind, as $NLITUNE_STORAGE."""
    url = f"sqlite:///{tmp_path / 'studies.db'}"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
    monkeypatch.setenv("NLITUNE_STORAGE", url)
    return url
