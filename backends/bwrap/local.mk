if LINUX
plugin_LTLIBRARIES += bwrap.la
bwrap_la_SOURCES = backends/bwrap/bwrap.c
bwrap_la_LIBADD = liblinux.la $(PLUGIN_LIBADD)
bwrap_la_LDFLAGS = $(PLUGIN_LDFLAGS)
endif
