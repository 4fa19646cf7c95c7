bashcompletiondir = $(datadir)/bash-completion/completions
zshcompletiondir = $(datadir)/zsh/site-functions
fishcompletiondir = $(datadir)/fish/vendor_completions.d
dist_bashcompletion_DATA = conf/completions/cordon
dist_zshcompletion_DATA = conf/completions/_cordon
dist_fishcompletion_DATA = conf/completions/cordon.fish
dist_conf_DATA += conf/apparmor
if LINUX
dist_plugin_SCRIPTS = conf/cordon-apparmor
apparmor = $(SHELL) $(srcdir)/conf/cordon-apparmor
else
apparmor = :
endif
EXTRA_DIST += build-aux/man-page conf/debian conf/packages.build

# The kit for plugin authors is the archive that the shipped plugins link. Libtool builds it position-independent, and
# its symbols are hidden, so it adds nothing to the ABI.
kitarchivedir = $(libdir)
kitbasedir = $(includedir)/cordon-kit/base
kitprocessdir = $(includedir)/cordon-kit/process
kitstreamdir = $(includedir)/cordon-kit/stream
kitstream_HEADERS = backends/stream/stream.h
kitarchive_DATA = libcordon-kit.a
kitbase_HEADERS = \
	core/base/arena.h core/base/base64.h core/base/buffer.h core/base/environment.h core/base/error.h \
	core/base/handles.h core/base/io.h core/base/json-message.h core/base/json.h core/base/path.h core/base/schema.h \
	core/base/scope.h core/base/sink.h core/base/system.h core/base/text.h core/base/thread.h core/base/timer.h \
	core/base/tree.h
kitprocess_HEADERS = \
	core/process/close-on-fork.h core/process/launch.h core/process/pace.h core/process/relay.h core/process/scratch.h
pkgconfig_DATA += cordon-kit.pc
EXTRA_DIST += core/cordon-kit.pc.in
CLEANFILES += libcordon-kit.a

noinst_LTLIBRARIES += libkit.la
libkit_la_SOURCES =
libkit_la_LIBADD = libbase.la libstream.la

libcordon-kit.a: libkit.la
	$(AM_V_GEN)cp .libs/libkit.a $@

# What a plugin author or an embedder starts from.
nobase_doc_DATA = \
	examples/embed/embed.c examples/embed-policy/agent.c examples/plugins/Makefile examples/plugins/bubble.c \
	examples/plugins/capped.c examples/plugins/polite.c examples/plugins/snippets.c examples/plugins/ssh.c

# The man pages are the manual.
if MAN_PAGES
man1_MANS = man/cordon.1
man7_MANS = $(patsubst $(srcdir)/docs/%.md,man/cordon-%.7,$(filter-out %/commands.md,$(wildcard $(srcdir)/docs/*.md)))
CLEANFILES += $(man1_MANS) $(man7_MANS)
endif

man/cordon.1: docs/commands.md build-aux/man-page
	$(AM_V_GEN)$(MKDIR_P) man && $(srcdir)/build-aux/man-page $< cordon 1 >$@

man/cordon-%.7: docs/%.md build-aux/man-page
	$(AM_V_GEN)$(MKDIR_P) man && $(srcdir)/build-aux/man-page $< cordon-$* 7 >$@

# Leaves the package in deb/.
deb: dist
	rm -rf deb && mkdir deb && tar -C deb -xf $(distdir).tar.gz
	cd deb/$(distdir) && cp -R conf/debian debian && cp LICENSE debian/copyright && \
	printf 'cordon (%s) unstable; urgency=medium\n\n  * See CHANGELOG.md.\n\n -- %s  %s\n' '$(VERSION)' \
		"$$(sed -n 's/^Maintainer: //p' debian/control)" "$$(date -R)" >debian/changelog && \
	env -u MAKEFLAGS -u MAKELEVEL dpkg-buildpackage --build=binary --no-sign

.PHONY: deb
