TESTS += tests/core/conformance.t
