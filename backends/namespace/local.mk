if LINUX
plugin_LTLIBRARIES += namespace.la
namespace_la_SOURCES = \
	backends/namespace/identity.c backends/namespace/namespace.c backends/namespace/namespace.h \
	backends/namespace/start.c
namespace_la_LIBADD = liblinux.la $(PLUGIN_LIBADD)
namespace_la_LDFLAGS = $(PLUGIN_LDFLAGS)
endif
