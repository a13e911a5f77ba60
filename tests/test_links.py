"""Every link, anchor and file that the manual names exists, as does each page that code names."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("packages/*/*.md")])
OTHERS = (
    "packages/*/src/**/*.py",
    "packages/*/src/**/*.service",
    "packages/*/*.md",
    "tools/**/*.py",
)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def resolves(target, page):
    name, _, anchor = target.partition("#")
    file = page.parent / name if name else page
    if not (anchor and file.exists()):
        return file.exists()
    headings = re.findall(r"^#+ (.+)$", prose(file), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [target for target in targets if not resolves(target, page)] == []


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [p.name for p in ROOT.glob("docs/*.md") if f"(docs/{p.name})" not in readme] == []


def test_the_source_files_that_the_manual_names_exist():
    named = {path for page in PAGES for path in re.findall(r"`(dipecs_\w+/[\w/.]*)`", prose(page))}
    assert named
    assert [path for path in named if not any(ROOT.glob(f"packages/*/src/{path}"))] == []


def test_the_pages_that_messages_units_and_tools_name_exist():
    texts = [file.read_text() for pattern in OTHERS for file in ROOT.glob(pattern)]
    named = {each for text in texts for each in re.findall(r"docs/[\w/.#-]+\w", text)}
    assert named
    assert [target for target in named if not resolves(target, ROOT / "README.md")] == []
