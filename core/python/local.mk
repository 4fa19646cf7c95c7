# The package looks for `lib` and `bin` in its own folder. A wheel holds copies there; here they are links.
pythonpackagedir = $(pkgdatadir)/python/cordon
dist_pythonpackage_DATA = \
	core/python/cordon/__init__.py core/python/cordon/__main__.py core/python/cordon/_abi.py \
	core/python/cordon/_command.py core/python/cordon/_config.py core/python/cordon/_files.py \
	core/python/cordon/_held.py core/python/cordon/_jobs.py core/python/cordon/_policy.py \
	core/python/cordon/_pool.py core/python/cordon/_questions.py core/python/cordon/_result.py \
	core/python/cordon/_sandbox.py core/python/cordon/_tools.py core/python/cordon/aio.py core/python/cordon/py.typed
EXTRA_DIST += pyproject.toml core/python/cordon_build.py

install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(pythonpackagedir)'
	ln -sfn '$(call relative,$(pythonpackagedir),$(libdir))' '$(DESTDIR)$(pythonpackagedir)/lib'
	ln -sfn '$(call relative,$(pythonpackagedir),$(bindir))' '$(DESTDIR)$(pythonpackagedir)/bin'

uninstall-local:
	rm -f '$(DESTDIR)$(pythonpackagedir)/lib' '$(DESTDIR)$(pythonpackagedir)/bin'
