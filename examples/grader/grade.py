#!/usr/bin/env python3
"""Judges programs against test cases, each run in a fresh sandbox, and prints a line of JSON for each program.

CASES holds pairs of files, NAME.in and NAME.out. A program's language is that of its extension, and it is compiled
once. Its line has the most processor time and memory that any case took. When a sandbox fails, the verdict is
"not_judged", never one that blames the program, and the status is 1.
"""

import argparse
import codecs
import json
import os
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import cordon

T = TypeVar("T")

ATTEMPTS = 3
LARGEST_PROGRAM = 1 << 20
LANGUAGES = {
    **{".py": "python", ".js": "javascript", ".ts": "typescript", ".sh": "bash", ".rb": "ruby", ".pl": "perl"},
    **{".go": "go", ".rs": "rust", ".java": "java", ".c": "c", ".cc": "cpp", ".cpp": "cpp", ".php": "php"},
}
# A syntax error in these shows only as the program runs.
INTERPRETED = {"python", "javascript", "bash", "ruby", "perl", "php"}
LIMITS = {"timeout": "time_limit", "cpu_timeout": "time_limit", "out_of_memory": "memory_limit"}


class Case(NamedTuple):
    name: str
    given: bytes
    wanted: bytes

    @property
    def most_output(self) -> int:
        return 2 * len(self.wanted) + 65536


class Verdict(NamedTuple):
    verdict: str
    case: str | None = None
    detail: str | None = None
    cpu_ms: float = 0
    peak_memory: int = 0


def plain(text: bytes) -> bytes:
    """As an editor saves it, a file may have a byte order mark and CRLF."""
    return text.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")


def lines(text: bytes) -> list[bytes]:
    return [line.rstrip() for line in plain(text).rstrip().split(b"\n")]


def read_cases(directory: Path) -> list[Case]:
    files = {path.with_suffix(path.suffix.lower()): path for path in directory.iterdir()}
    names = sorted({path.with_suffix("").name for path in files if path.suffix in (".in", ".out")})
    pairs = {name: [directory / f"{name}{suffix}" for suffix in (".in", ".out")] for name in names}
    missing = [str(path) for pair in pairs.values() for path in pair if path not in files]
    if missing or not pairs:
        raise ValueError(f"{missing[0]} is missing" if missing else f"{directory} holds no NAME.in and NAME.out")
    return [Case(name, *(plain(files[path].read_bytes()) for path in pair)) for name, pair in pairs.items()]


def score_compiler(result: cordon.Result) -> Verdict:
    if result.outcome == "out_of_memory":
        return Verdict("compile_error", None, "the compiler ran out of memory")
    # A right program may be too much for the compiler on a busy machine.
    if result.outcome != "exited":
        return Verdict("not_judged", None, f"the compiler was stopped: {result.outcome}")
    return Verdict("compile_error", None, result.stderr[:1000])


def score(result: cordon.Result, case: Case) -> Verdict:
    if result.outcome == "cancelled":
        return Verdict("not_judged", case.name, "cancelled")
    if result.ok and lines(result.stdout_bytes) == lines(case.wanted):
        return Verdict("accepted")
    # A program that prints without end also runs out of time. `truncated` may be about standard error alone.
    if result.truncated and len(result.stdout_bytes) > case.most_output // 2:
        return Verdict("output_limit", case.name)
    if result.outcome in LIMITS:
        return Verdict(LIMITS[result.outcome], case.name)
    # Java and Node end by themselves when their heap is full.
    if not result.ok and any(denial.target == "memory" for denial in result.denied):
        return Verdict("memory_limit", case.name)
    if not result.ok:
        return Verdict("runtime_error", case.name, f"status {result.exit_code}: {result.stderr[-1000:]}")
    return Verdict("wrong_answer", case.name)


def with_retries(call: Callable[[], T]) -> T:
    for _ in range(ATTEMPTS - 1):
        try:
            return call()
        except cordon.Error as error:
            if error.code == "limit":
                raise
    return call()


class Judge(NamedTuple):
    pool: cordon.Pool
    cases: list[Case]
    languages: set[str]

    def check_syntax(self, code: bytes, language: str) -> Verdict | None:
        with self.pool.take() as box:
            found = box.validate(code, language)
        return None if found.valid else Verdict("compile_error", None, "\n".join(found.errors)[:1000])

    def run_cases(self, code: bytes, language: str) -> Verdict:
        program = with_retries(partial(self.pool.compile, code, language))
        if not program.ok:
            return score_compiler(program.result)
        cpu_ms, peak_memory = 0.0, 0
        for case in self.cases:
            # The sandbox gets the input alone, so no program can find the answer.
            result = with_retries(partial(program.run, stdin=case.given, max_output=case.most_output))
            cpu_ms, peak_memory = max(cpu_ms, result.usage.cpu_ms), max(peak_memory, result.usage.peak_memory)
            verdict = score(result, case)
            if verdict.verdict != "accepted":
                break
        if verdict.verdict == "runtime_error" and language in INTERPRETED:
            verdict = with_retries(partial(self.check_syntax, code, language)) or verdict
        return verdict._replace(cpu_ms=cpu_ms, peak_memory=peak_memory)

    def judge(self, program: Path) -> Verdict:
        language = LANGUAGES.get(program.suffix.lower())
        if language is None or language not in self.languages:
            return Verdict("not_judged", None, f"no runtime here for '{program.suffix}'")
        try:
            with program.open("rb") as file:
                code = file.read(LARGEST_PROGRAM + 1)
        except OSError as error:
            return Verdict("not_judged", None, str(error))
        if len(code) > LARGEST_PROGRAM or 0 in code:
            return Verdict("compile_error", None, "a program is text, of at most 1 MiB")
        try:
            return self.run_cases(plain(code), language)
        except cordon.Error as error:
            if error.code == "limit":
                return Verdict("compile_error", None, str(error))  # the compiled program is too large
            return Verdict("not_judged", None, f"{error.code}: {error}")


def installed(pool: cordon.Pool) -> set[str]:
    """A missing compiler would otherwise look like the program's own failure."""
    with pool.take() as box:
        return {runtime.name for runtime in box.runtimes() if runtime.available}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", metavar="CASES", type=Path)
    parser.add_argument("programs", metavar="PROGRAM", type=Path, nargs="+", help="a file, or a directory of them")
    parser.add_argument("--time", type=float, default=2, help="seconds of processor time for each case (default: 2)")
    parser.add_argument("--memory", default="256M", help="(default: 256M)")
    parser.add_argument("--best-effort", metavar="LIMIT", action="append", help="accept a weaker limit, as memory")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="how many run at once")
    parser.add_argument("--config", help="a Cordon config file")
    options = parser.parse_args()
    if not options.time > 0 or options.jobs < 1:
        parser.error("--time and --jobs must be above 0")
    programs = [each for path in options.programs for each in (sorted(path.iterdir()) if path.is_dir() else [path])]
    # Processor time does not depend on the load. The clock only stops a program that sleeps.
    limits = {"cpu_time": options.time, "timeout": 5 * options.time + 1, "memory": options.memory}
    counts: Counter[str] = Counter()
    # The pool closes first, so that Ctrl-C waits for no more than the cases that are running.
    threads = ThreadPoolExecutor(options.jobs)
    try:
        with cordon.Pool(options.jobs, config=options.config, best_effort=options.best_effort, **limits) as pool:
            judge = Judge(pool, read_cases(options.cases), installed(pool))
            for program, verdict in zip(programs, threads.map(judge.judge, programs)):
                print(json.dumps({"program": str(program), **verdict._asdict()}), flush=True)
                counts[verdict.verdict] += 1
    except (cordon.Error, OSError, ValueError) as error:
        print(f"grade: {error}", file=sys.stderr)
        return 2
    finally:
        threads.shutdown(cancel_futures=True)
    print(", ".join(f"{count} {name}" for name, count in counts.most_common()) or "no programs", file=sys.stderr)
    return int(counts["not_judged"] > 0)


if __name__ == "__main__":
    sys.exit(main())
