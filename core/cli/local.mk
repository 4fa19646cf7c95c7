bin_PROGRAMS += cordon
cordon_SOURCES = \
	core/cli/cli.h core/cli/code.c core/cli/doctor.c core/cli/inspect.c core/cli/escapes.c core/cli/escapes.h core/cli/modes.c core/cli/output.c \
	core/cli/main.c core/cli/mcp-variables.c core/cli/mcp.c \
	core/cli/options-network.c core/cli/options.c core/cli/policy.c core/cli/print.c core/cli/prune.c core/cli/run.c \
	core/cli/session.c core/cli/tools.c core/cli/workspace.c
# With glibc, the command holds libcordon itself, since each shared library adds to every start.
if GLIBC
cordon_SOURCES += core/loader/locate-linux.c
cordon_LDADD = $(libcordon_la_OBJECTS) libbase.la $(CJSON_LIBS)
cordon_LDFLAGS = $(AM_LDFLAGS) -Wl,--export-dynamic,-soname,$(LIBRARY_NAME)
else
cordon_LDADD = libbase.la libcordon.la $(CJSON_LIBS)
cordon_LDFLAGS = $(AM_LDFLAGS) -Wl,-rpath,'$(ORIGIN)/$(library_from_bin)'
endif
cordon_SOURCES += core/cli/agent.c core/cli/desktop.c core/cli/watch.c core/cli/exec.c core/cli/held.c core/cli/running.c core/cli/start.c
cordon_SOURCES += core/cli/contexts.c
