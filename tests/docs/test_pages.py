"""What the manual names exists, and what exists is named."""

import dataclasses
import re

import pytest
from manual import PAGES, ROOT, blocks_of, commands_in, prose_of, text_of, write_files

from fedpriv.cli.overrides import parse, parse_one
from fedpriv.experiment.keys import catalog, choices
from fedpriv.experiment.keys.config import KEYS, Config
from fedpriv.experiment.keys.scenario import read_scenario

MANUAL = "\n".join(map(text_of, PAGES))


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_there(link, folder, page=None):
    path, _, anchor = link.partition("#")
    target = folder / path if path else PAGES[page]
    return target.exists() and (not anchor or anchor in anchors_of(target.name))


@pytest.mark.parametrize("page", PAGES)
def test_links_and_named_files_exist(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page))
    assert [link for link in links if not is_there(link, PAGES[page].parent, page)] == []
    files = re.findall(r"(?<![\w/])(?:benchmarks|examples|tests|fedpriv)/[\w/]+\.(?:py|yaml)\b", text_of(page))
    assert [file for file in files if not (ROOT / file).exists()] == []


def test_the_readme_lists_every_page():
    assert {"README.md", *re.findall(r"\(docs/([\w-]+\.md)", text_of("README.md").rpartition("\n## ")[2])} == set(PAGES)


def test_pages_that_the_code_names_exist():
    folders = ("fedpriv", "conf", "scenarios", "benchmarks", "examples")
    files = [path for each in folders for path in ROOT.glob(f"{each}/**/*") if path.suffix in (".py", ".yaml", ".html")]
    named = [
        (path.name, link)
        for path in files
        for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text("utf-8"))
    ]
    assert named and [each for each in named if not is_there(each[1], ROOT)] == []


def settings_of(arguments):
    """Those of a sweep's first job."""
    if "-m" not in arguments:
        return parse(arguments)
    overrides = [parse_one(each) for each in arguments if each != "-m" and not each.startswith("hydra")]
    return {
        each.key_or_group: next(iter(each.sweep_iterator())) if each.is_sweep_override() else each.value()
        for each in overrides
    }


@pytest.mark.parametrize("page", PAGES)
def test_the_settings_of_each_command_resolve(page, tmp_path, monkeypatch):
    write_files(page, tmp_path, monkeypatch)
    if (ROOT / "examples").exists():
        (tmp_path / "examples").symlink_to(ROOT / "examples")
    blocks = [block.code for block in blocks_of(page) if not block.is_run]
    inline = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose_of(page)) if "..." not in span]
    for command, *arguments in (each for code in blocks + inline for each in commands_in(code)):
        assert f"| `fedpriv {command}" in text_of("configuration.md") or command.startswith("--")
        if command in ("run", "audit", "budget"):
            settings = settings_of(["audit=canaries"] * (command == "audit") + arguments)
            assert read_scenario({key: value for key, value in settings.items() if key != "out"}).arms


def test_every_key_is_in_the_table():
    table = text_of("configuration.md").partition("## Keys")[2].partition("\n## ")[0]
    listed = {key for cell in re.findall(r"^\| (.*?) \|", table, re.MULTILINE) for key in re.findall(r"`(\w+)`", cell)}
    assert listed == {*KEYS, "workers", "out"}


def test_every_choice_and_each_of_its_settings_is_named():
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", MANUAL))))
    names = {(group, name) for group in catalog.GROUPS for name in catalog.files(group)}
    assert {name for _, name in names} - words <= {"app", "custom", "honest"}  # implied by another key, or the default

    settings = {(group, key) for group, name in names for key in choices.keys_of(choices.named(group, name))}
    for group in ("tolerance", "threat", "record", "personal"):
        settings |= {(group, field.name) for field in dataclasses.fields(getattr(Config(), group))}
    unnamed = {f"{group}.{key}" for group, key in settings if key not in words}
    assert unnamed <= {"model.source", "model.arguments"}  # `model._target_` and the settings beside it fill these
