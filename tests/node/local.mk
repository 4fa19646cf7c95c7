TESTS += tests/node/package.t
