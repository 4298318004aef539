"""A MkDocs hook for the links that lead from the manual to other files of the repository.

Such a link works when a page is read in the repository, but the site holds only `docs/`. So the
site shows the file's path instead, and the build fails if the file does not exist.
"""

import logging
import re
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
UPWARD_LINK = re.compile(r"\[([^\]]+)\]\((\.\./[^)#]+)(?:#[^)]*)?\)")

logger = logging.getLogger("mkdocs.hooks.repository_links")


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Return the page's Markdown, with a path in place of each link that leaves `docs/`."""
    source = Path(page.file.abs_src_path)

    def replace(link: re.Match[str]) -> str:
        text, address = link.groups()
        target = (source.parent / address).resolve()
        if target.is_relative_to(ROOT / "docs"):
            return link[0]
        if not target.exists():
            logger.warning("%s links to %s, which does not exist.", page.file.src_uri, address)
            return text
        path = f"`{target.relative_to(ROOT)}`"
        names_the_file = text.startswith("`")
        return path if names_the_file else f"{text} ({path})"

    return UPWARD_LINK.sub(replace, markdown)
