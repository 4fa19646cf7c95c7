TESTS += tests/workspace/files.t
