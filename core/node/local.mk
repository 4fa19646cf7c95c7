# npm builds this folder, and make does not: see package.json at the top.
EXTRA_DIST += package.json core/node/src core/node/install.mjs core/node/tsconfig.json \
	$(wildcard $(srcdir)/core/node/*.[ch])
