import pytest

from jaxbasics.cli.wording import FLAGS
from jaxbasics.data.tables import read_table


@pytest.fixture
def read(tmp_path):
    """Write text or bytes to a file, and read it as a table."""

    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, wording=FLAGS, **options)

    return read
