import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(text_of(p))], ids=lambda page: page.name)
def test_the_python_blocks_run_in_order(page, tmp_path, monkeypatch, request):
    if page.name != "README.md":  # Its example must run outside a clone.
        shutil.copytree(ROOT / "examples", tmp_path / "examples")
        shutil.copy(ROOT / "examples" / "photo.jpg", tmp_path)
    monkeypatch.chdir(tmp_path)
    text, names = text_of(page), {}
    exec("import pipe", names)
    for block in BLOCK.finditer(text):
        for target in re.findall(r'^[^#\n]*(open[cg]l)"', block[1], re.MULTILINE):
            request.getfixturevalue(target)
        if "import torch" in block[1]:
            request.getfixturevalue("torch")
        # The padding makes a traceback show the page's own line.
        exec(compile("\n" * text.count("\n", 0, block.start(1)) + block[1], page, "exec"), names)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", FENCED.sub("", text_of(page)))
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    assert [path for path, _ in targets if not path.exists()] == []
    assert [
        (path.name, anchor) for path, anchor in targets if anchor and anchor not in anchors_of(path)
    ] == []
