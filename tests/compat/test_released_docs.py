"""The examples in the docs of each release still run, and exit as those docs say.

What they print may differ. The pages are kept as they were released, in `released/VERSION/docs`.
No upgrade step in CHANGELOG.md changes an example's exit code so far, so no example is left out.
"""

import pytest

from tests.compat.releases import RELEASES
from tests.support.doc_examples import has_examples, run_examples
from tests.support.stacks import WRITABLE_BY_CLAUDE, scratch_cli

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("released-docs")]

PAGES = [
    pytest.param(page, id=f"{release}-{page.name}")
    for release in RELEASES
    for page in sorted(release.folder.glob("docs/**/*.md"))
    if has_examples(page)
]


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    with scratch_cli(tmp_path_factory.mktemp("docs"), WRITABLE_BY_CLAUDE) as cli:
        yield cli


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_still_work(page, cli, tmp_path, monkeypatch):
    assert run_examples(page, cli, tmp_path, monkeypatch)
