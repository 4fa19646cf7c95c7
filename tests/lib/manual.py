"""The manual's pages and their examples."""

import re
import subprocess

from tap import SOURCE, equal

PAGES = {str(path.relative_to(SOURCE)): path.read_text() for path in [*SOURCE.glob("*.md"), *SOURCE.glob("docs/*.md")]}


def blocks(page, kind):
    return re.findall(rf"^```{kind}\n(.*?)^```$", PAGES[page], re.M | re.S)


def check_sessions(page, argv_for=lambda command: ["bash", "-c", command]):
    """In a `console` block, each command after a $ must print just what follows it."""
    assert blocks(page, "console")
    for block in blocks(page, "console"):
        for step in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, wanted = re.match(r"((?:.*\\\n)*.*\n)((?s:.*))", step).groups()
            done = subprocess.run(argv_for(command), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            equal((command, done.stdout), (command, wanted))


def check_guarantees(column, proved):
    """The README's table must agree with what conformance proved. A cell that names a condition may go either way."""
    lines = PAGES["README.md"].split("## What each backend enforces")[1].split("\n## ")[0].splitlines()
    heads, _, *rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|")]
    cells = {row[0]: row[heads.index(column)].split(",")[0] for row in rows}
    equal({name for name, cell in cells.items() if cell == "yes"} - proved, set())
    equal({name for name in proved - {"memory_watch"} if cells[name] == "no"}, set())
