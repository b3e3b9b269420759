"""Whatever a page names exists, and whatever exists is named."""

import re
from pathlib import Path

import plb_engine

ROOT = Path(__file__).parents[2]
DOCS = sorted(ROOT.glob("docs/*.md"))
PAGES = [*ROOT.glob("*.md"), *DOCS, *ROOT.glob("data/**/*.md"), *ROOT.glob("bench/*.md")]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_links_resolve():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not resolves(page, link)] == []


def test_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in DOCS if f"](docs/{page.name}) |" not in readme] == []


def test_code_map_names_real_paths_and_every_package():
    named = re.findall(r"`([\w/]+(?:/|\.py))`", prose(ROOT / "docs/code-map.md"))
    assert [path for path in named if not ((ROOT / path).exists() or (ROOT / "plb_engine" / path).exists())] == []
    assert {f"plb_engine/{file.parent.name}/" for file in ROOT.glob("plb_engine/*/__init__.py")} <= set(named)


def test_reference_covers_every_command():
    commands = {file.stem.replace("_", "-") for file in ROOT.glob("cli/plb_cli/commands/[a-z]*.py")}
    assert set(re.findall(r"^\| `plb ([a-z-]+)", prose(ROOT / "docs/commands.md"), re.MULTILINE)) == commands


def test_changelog_states_the_version_and_each_stored_format():
    changelog = (ROOT / "CHANGELOG.md").read_text()
    source = "".join(file.read_text() for file in ROOT.glob("plb_engine/**/*.py"))
    assert f"## {plb_engine.__version__}\n" in changelog
    assert set(re.findall(r"`([a-z-]+/v\d+)`", changelog)) == set(re.findall(r'"([a-z-]+/v\d+)"', source))


def test_the_sizes_given_to_an_auditor_are_about_right():
    rows = re.findall(r"^\| (`[^|]*`) \| ([\d,]+) \|", (ROOT / "docs/privacy.md").read_text(encoding="utf-8"), re.M)
    assert rows
    for names, stated in rows:
        paths = [ROOT / name for name in re.findall("`(.*?)`", names)]
        files = [file for path in paths for file in ([path] if path.is_file() else path.rglob("*.py"))]
        lines = sum(len(file.read_text(encoding="utf-8").splitlines()) for file in files)
        assert abs(lines - int(stated.replace(",", ""))) <= 100 + lines / 4, names
