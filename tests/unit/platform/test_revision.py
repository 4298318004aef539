"""Services compare the database with a constant, so that they need not load Alembic."""

from pathlib import Path

from alembic.script import ScriptDirectory

from relay_platform import migrations
from relay_platform.migrations.schema import REVISION


def test_the_revision_is_alembics_head():
    scripts = ScriptDirectory(Path(migrations.__file__).parent)

    assert scripts.get_heads() == [REVISION]
