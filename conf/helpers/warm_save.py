"""Saves this interpreter as an image, from which later processes resume. core/runtimes/resume has the other half.

A forked child stands still, so that its memory cannot change. This process reads its layout in /proc, and writes the
steps that rebuild it.
"""

import ctypes
import gc
import os
import struct

OPEN, MAP, FILL, PROTECT, ADVISE, HINT, MOVE_VDSO = range(7)
PROTECTIONS = {"r": 1, "w": 2, "x": 4}
READ_WRITE = 3
MAP_SHARED, MAP_PRIVATE, MAP_ANONYMOUS = 1, 2, 0x20
MAP_FLAGS = {"gd": 0x100, "nr": 0x4000}
ADVICE = {"hg": 14, "nh": 15, "dd": 16, "wf": 18}
PAGE, HUGE_PAGE = 4096, 2 << 20

HEADER, STEP, RANGE = "14Q8x4xi", "5Qq", "2Q"
# Fields of /proc/PID/stat, in the order of the kernel's prctl_mm_map. The heap's end goes after the fifth.
LAYOUT_FIELDS = (26, 27, 45, 46, 47, 28, 48, 49, 50, 51)
# These threads belong to libraries that manage without them after a fork.
SPARE_THREADS = ("jemalloc_bg_thd",)

# From the top byte of an entry in /proc/PID/pagemap: swapped 0x40, present 0x80, and of a file 0x20.
OWN_PAGES = bytes(bool(byte & 0x40 or byte & 0xA0 == 0x80) for byte in range(256))

libc = ctypes.PyDLL(None)


def read(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


class Region:
    def __init__(self, line: str) -> None:
        span, self.modes, offset, _, _, *name = line.split(None, 5)
        self.start, end = (int(address, 16) for address in span.split("-"))
        self.size = end - self.start
        self.offset = int(offset, 16)
        self.name = "".join(name)
        self.protection = sum(PROTECTIONS.get(mode, 0) for mode in self.modes)
        self.fields: dict[str, list[str]] = {}

    def own_pages(self, pagemap: int) -> list[tuple[int, int]]:
        """The start and size of each run of pages that no file holds."""
        entries = os.pread(pagemap, self.size // PAGE * 8, self.start // PAGE * 8)
        pages = entries[7::8].translate(OWN_PAGES).ljust(self.size // PAGE + 1, b"\0")
        found = []
        first = pages.find(1)
        while first >= 0:
            end = pages.find(0, first)
            found.append((self.start + first * PAGE, (end - first) * PAGE))
            first = pages.find(1, end)
        return found


def read_regions(pid: int) -> list[Region]:
    regions: list[Region] = []
    for line in read(f"/proc/{pid}/smaps").splitlines():
        name, *values = line.split()
        if name.endswith(":"):
            regions[-1].fields[name[:-1]] = values
        else:
            regions.append(Region(line))
    return [region for region in regions if region.name != "[vsyscall]"]


def dense_huge_pages(runs: list[tuple[int, int]]) -> list[int]:
    """Where a huge page wastes next to nothing. It is far quicker to fill, and to free at the exit."""
    used: dict[int, int] = {}
    for start, size in runs:
        for page in range(start - start % HUGE_PAGE, start + size, HUGE_PAGE):
            used[page] = used.get(page, 0) + min(start + size, page + HUGE_PAGE) - max(start, page)
    return [page for page, size in used.items() if size > HUGE_PAGE * 0.9]


class Plan:
    def __init__(self, pid: int) -> None:
        self.steps: list[list[int]] = []
        self.paths = b""
        self.open_file = ""
        self.pagemap = os.open(f"/proc/{pid}/pagemap", os.O_RDONLY)
        regions = read_regions(pid)
        vdso = next(region.start for region in regions if region.name == "[vdso]")
        for region in regions:
            if region.name.startswith(("[vdso", "[vvar")):
                self.add(MAP, region.start, region.size, flags=MAP_PRIVATE | MAP_ANONYMOUS)
                self.add(MOVE_VDSO, region.start, region.size, offset=region.start - vdso)
            else:
                self.add_region(region)

    def add(self, action: int, start: int, size: int, value: int = 0, flags: int = 0, offset: int = 0) -> None:
        self.steps.append([action, start, size, value, flags, offset])

    def add_file(self, path: str) -> None:
        if path == self.open_file:
            return
        status = os.stat(path)
        self.add(OPEN, len(self.paths), status.st_size, status.st_ctime_ns)
        self.paths += os.fsencode(path) + b"\0"
        self.open_file = path

    def pages_to_save(self, region: Region) -> list[tuple[int, int]]:
        if region.name.endswith(" (deleted)") and region.protection:
            return [(region.start, region.size)]
        if region.fields["Anonymous"][0] == region.fields["Swap"][0] == "0":
            return []
        return region.own_pages(self.pagemap)

    def add_region(self, region: Region) -> None:
        is_file = region.name.startswith("/") and not region.name.endswith(" (deleted)")
        is_shared = "s" in region.modes
        if is_shared and ("w" in region.modes or not is_file):
            raise OSError("shared memory cannot be saved")
        marks = region.fields["VmFlags"]
        flags = (MAP_SHARED if is_shared else MAP_PRIVATE) + sum(MAP_FLAGS.get(mark, 0) for mark in marks)
        saved = self.pages_to_save(region)
        protection = READ_WRITE if saved else region.protection
        if is_file:
            self.add_file(region.name)
            self.add(MAP, region.start, region.size, protection, flags, region.offset)
        else:
            self.add(MAP, region.start, region.size, protection, flags | MAP_ANONYMOUS)
        for mark in marks:
            if mark in ADVICE:
                self.add(ADVISE, region.start, region.size, ADVICE[mark])
        if not is_file and "nh" not in marks:
            for start in dense_huge_pages(saved):
                self.add(HINT, start, HUGE_PAGE, ADVICE["hg"])
        for start, size in saved:
            self.add(FILL, start, size)
        if protection != region.protection:
            self.add(PROTECT, region.start, region.size, region.protection)

    def table(self, image_offset: int) -> bytes:
        """The steps and paths, for a table that starts at that offset."""
        steps_size = len(self.steps) * struct.calcsize(STEP)
        next_page = image_offset + steps_size + len(self.paths)
        packed = []
        for action, start, size, value, flags, offset in self.steps:
            if action == OPEN:
                start += steps_size
            if action == FILL:
                offset = next_page
                next_page += size
            packed.append(struct.pack(STEP, action, start, size, value, flags, offset))
        return b"".join(packed) + self.paths


def write_image(child: int, talk: int, mark_size: int) -> None:
    """To standard output, after the mark."""
    state, heap_end = struct.unpack(RANGE, os.read(talk, struct.calcsize(RANGE)))
    plan = Plan(child)
    table = plan.table(mark_size + struct.calcsize(HEADER))
    stat = read(f"/proc/{child}/stat").rpartition(")")[2].split()
    layout = [int(stat[field - 3]) for field in LAYOUT_FIELDS]
    layout.insert(5, heap_end)
    with open(1, "wb", closefd=False) as out:
        out.write(struct.pack(HEADER, state, len(plan.steps), len(table), *layout, -1) + table)
    for action, start, size, *_ in plan.steps:
        if action == FILL:
            os.write(talk, struct.pack(RANGE, start, size))
    os.close(talk)
    if os.waitpid(child, 0)[1] != 0:
        raise OSError("the memory could not be read")


def check_alone() -> None:
    """An image has no other thread. The handlers of a fork have had their chance to end those."""
    for thread in os.listdir("/proc/self/task"):
        name = read(f"/proc/self/task/{thread}/comm").strip()
        if int(thread) != os.getpid() and name not in SPARE_THREADS:
            raise OSError(f"a preloaded module runs the thread {name}")


def rseq_offset() -> ctypes.c_int64:
    try:
        is_registered = ctypes.c_uint.in_dll(libc, "__rseq_size").value
    except ValueError:  # before glibc 2.35
        is_registered = 0
    return ctypes.c_int64.in_dll(libc, "__rseq_offset") if is_registered else ctypes.c_int64(0)


def save(program: int, mark_size: int) -> None:
    """Writes the image, and ends the process. It returns in each copy that is resumed."""
    # The dot keeps the loader from taking a later library at that descriptor for this one.
    cordon_save = ctypes.PyDLL(f"/proc/self/fd/./{program}").cordon_save
    # Besides those up to the program's, there is only the listing's own.
    if len(os.listdir("/proc/self/fd")) > program + 2:
        raise OSError("a preloaded module keeps a file open")
    ends = (ctypes.c_int * 2)()
    if libc.socketpair(1, 1, 0, ends) < 0:  # AF_UNIX and SOCK_STREAM, without the slow `socket` module
        raise OSError("no socket could be made")
    offset = rseq_offset()
    gc.collect()
    gc.freeze()
    libc.malloc_trim(0)  # each copy pays for every page, even one that is free
    # To Python and to libraries, each copy is the child of a fork. Their handlers reseed generators and renew locks.
    libc.PyOS_BeforeFork()
    child = libc.fork()
    if child == 0:
        os.close(ends[0])
        cordon_save(ends[1], 1, offset)
        libc.PyOS_AfterFork_Child()
        return
    libc.PyOS_AfterFork_Parent()
    os.close(ends[1])
    check_alone()
    write_image(child, ends[0], mark_size)
    os._exit(0)
