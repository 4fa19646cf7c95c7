#!/usr/bin/python3
"""The file API, on both routes."""

from routes import route

import file_suite
from tap import equal, main, test


@test(each=("descriptor", "tar", "busybox", "process"))
def the_file_suite_passes(name):
    equal(file_suite.run(*route(name)), "tar" if name in ("tar", "busybox") else "descriptor")


main()
