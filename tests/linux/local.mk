TESTS += tests/linux/conformance.t
