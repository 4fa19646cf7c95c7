TESTS += tests/linux/conformance.t tests/linux/container.t tests/linux/egress.t tests/linux/landlock.t tests/linux/work.t
SANITIZED_TESTS += tests/linux/landlock.t
