plugin_LTLIBRARIES += e2b.la
e2b_la_SOURCES = \
	backends/e2b/api.c backends/e2b/claims.c backends/e2b/command.c backends/e2b/e2b.c backends/e2b/e2b.h \
	backends/e2b/input.c backends/e2b/options.c backends/e2b/start.c plugins/common/connect.c plugins/common/connect.h
e2b_la_LIBADD = libhttp.la $(PLUGIN_LIBADD)
e2b_la_LDFLAGS = $(PLUGIN_LDFLAGS)
