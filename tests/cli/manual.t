#!/usr/bin/python3
"""The manual's examples run, its configs parse, and its links lead somewhere."""
import os
import re
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from manual import PAGES, blocks, check_sessions
from tap import SOURCE, USER, cordon, equal, main, test, write

FILES = {str(path.relative_to(SOURCE)) for top in ("conf", "core", "examples") for path in [*(SOURCE / top).rglob("*")]}


def pages_with(kind):
    return [page for page in sorted(PAGES) if blocks(page, kind)]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", PAGES[page], re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@test(each=pages_with("console"))
def sessions_print_what_they_show(page):
    check_sessions(page)


@test(each=pages_with("jsonc"), users=[USER])
def configs_are_accepted(page):
    for block in blocks(page, "jsonc"):
        done = cordon("config", "--config", write("example.json", block))
        equal((block, done.stderr, done.returncode), (block, "", 0))


@test(users=[USER])
def links_lead_somewhere():
    broken = []
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", text):
            target = os.path.normpath(os.path.join(os.path.dirname(page), path)) if path else page
            if not (target in PAGES and anchor in anchors(target) | {""} or target in FILES | {"LICENSE", "conf"}):
                broken.append(f"{page}: {path}#{anchor}")
    equal(broken, [])


main()
