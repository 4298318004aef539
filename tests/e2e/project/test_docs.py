"""Every example in the docs runs and prints what its page shows, and every link leads to a file."""

import re
from pathlib import Path

import pytest

import relay
from tests.support.doc_examples import has_examples, pages_in, run_examples
from tests.support.stacks import WRITABLE_BY_CLAUDE, scratch_cli

pytestmark = pytest.mark.xdist_group("docs")

ROOT = Path(__file__).parents[3]
PAGES = pages_in(ROOT)
FIRST_READ = {"README.md", "tutorial.md"}
"""The pages whose examples run in `make test`. The others run in `make test-full`."""
FIGURES = r"\d+\.\d+s|\$\d+\.\d+|\b[0-9a-f]{8,}\b"
"""Times, costs, and ids that are generated."""


def path_of(page):
    return str(page.relative_to(ROOT))


EXAMPLES = [
    pytest.param(page, marks=[] if page.name in FIRST_READ else [pytest.mark.full])
    for page in filter(has_examples, PAGES)
]


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    with scratch_cli(tmp_path_factory.mktemp("docs"), WRITABLE_BY_CLAUDE) as cli:
        yield cli


@pytest.mark.parametrize("page", EXAMPLES, ids=path_of)
def test_the_examples_work(page, cli, tmp_path, monkeypatch):
    examples = run_examples(page, cli, tmp_path, monkeypatch)

    assert examples
    for example in examples:
        printed = without_figures(example.printed)
        for line in without_figures(example.shown).splitlines():
            assert line in printed, f"$ {example.command}"


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=path_of
)
def test_the_links_lead_somewhere(page):
    """`make docs` also checks anchors, but only for the pages in docs/."""
    targets = re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_pages_that_deployment_files_name_exist():
    files = [ROOT / "docker-compose.yml", *filter(Path.is_file, (ROOT / "deploy").rglob("*"))]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())}

    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_python_reference_has_every_public_name():
    page = (ROOT / "docs" / "reference" / "python.md").read_text()
    steps = [f"step.{name}" for name in relay.step.__all__]
    names = {*relay.__all__, *steps} - {"__version__", "step"}

    assert names - set(re.findall(r"^::: relay\.(.+)$", page, re.MULTILINE)) == set()


def without_figures(text):
    """Also evens out the columns, which are as wide as the longest step that has shown so far."""
    return re.sub(r"(?<=\S)  +", "  ", re.sub(FIGURES, "0", text))
