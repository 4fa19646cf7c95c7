cordoninclude_HEADERS += \
	core/include/cordon/config.h core/include/cordon/cordon.h core/include/cordon/error.h \
	core/include/cordon/plugin.h core/include/cordon/request.h core/include/cordon/result.h \
	core/include/cordon/sandbox.h core/include/cordon/spec.h core/include/cordon/images.h

# Helpers that the library, the command and the plugins each link statically.
noinst_LTLIBRARIES += libutil.la
libutil_la_SOURCES = \
	core/util/arena.c core/util/arena.h core/util/ascii.h core/util/base64.c core/util/base64.h core/util/buffer.c \
	core/util/buffer.h core/util/cache.c core/util/cache.h core/util/carrier.h core/util/error.h core/util/io.c \
	core/util/io.h core/util/journal.c core/util/journal.h core/util/json-message.c core/util/json-message.h \
	core/util/json-read.c core/util/json-write.c core/util/json.h core/util/launch.c core/util/launch.h \
	core/util/path.c core/util/path.h core/util/percent.h core/util/quantity.c core/util/quantity.h \
	core/util/relay.c core/util/relay.h core/util/schema.c core/util/schema.h core/util/scope.h core/util/scratch.c \
	core/util/scratch.h core/util/system.h core/util/text.c core/util/text.h core/util/thread.c core/util/thread.h \
	core/util/tree.c core/util/tree.h core/util/variables.h
if LINUX
libutil_la_SOURCES += core/util/cgroup.c core/util/cgroup.h core/util/system-linux.c
else
libutil_la_SOURCES += core/util/system-darwin.c
endif

lib_LTLIBRARIES += libcordon.la
libcordon_la_SOURCES = \
	core/util/error.c core/config/config.c core/config/config.h core/config/describe.c core/config/keys-network.c \
	core/config/keys.c core/config/keys.h core/config/layers.c core/loader/loader.c core/loader/loader.h \
	core/sandbox/capture.c core/sandbox/capture.h core/sandbox/environment.c core/sandbox/execute.c \
	core/sandbox/git-config.c core/sandbox/git-guard.c core/sandbox/git-index.c core/sandbox/git-review.c \
	core/sandbox/grants.c core/sandbox/guarantees.c \
	core/sandbox/guards.c core/sandbox/network.c core/sandbox/open.c core/sandbox/request.c core/sandbox/result.c core/sandbox/result.h \
	core/sandbox/sandbox.h core/sandbox/spawn.c core/sandbox/spec.c core/sandbox/spec.h core/sandbox/survey.c \
	core/sandbox/image.c core/sandbox/toolchains.c core/sandbox/wrappers.c core/runtimes/job.c core/runtimes/list.c \
	core/runtimes/run.c core/runtimes/runtimes.h core/runtimes/table.c core/runtimes/validate.c
libcordon_la_LIBADD = libutil.la $(CJSON_LIBS)
libcordon_la_LDFLAGS = $(AM_LDFLAGS) -version-info 0:0:0 -export-symbols-regex '^cordon_' $(NO_UNDEFINED)

pkgconfig_DATA += cordon.pc
EXTRA_DIST += core/cordon.pc.in

bin_PROGRAMS += cordon
cordon_SOURCES = \
	core/cli/cli.h core/cli/code.c core/cli/doctor.c core/cli/inspect.c core/cli/main.c \
	core/cli/options-network.c core/cli/options.c core/cli/print.c core/cli/run.c core/cli/session.c
if LINUX
cordon_SOURCES += core/cli/place-linux.c
cordon_LDADD = $(libcordon_la_OBJECTS) libutil.la $(CJSON_LIBS)
cordon_LDFLAGS = $(AM_LDFLAGS) -Wl,--export-dynamic,-soname,$(LIBRARY_NAME)
else
cordon_LDADD = libutil.la libcordon.la $(CJSON_LIBS)
cordon_LDFLAGS = $(AM_LDFLAGS) -Wl,-rpath,'@loader_path/$(library_from_bin)'
endif

include core/policy/local.mk
include core/workspace/local.mk
include core/packages/local.mk
include core/tools/local.mk
include core/python/local.mk
