if LINUX
plugin_LTLIBRARIES += namespace.la
namespace_la_SOURCES = backends/namespace/namespace.c
namespace_la_LIBADD = liblinux.la $(PLUGIN_LIBADD)
namespace_la_LDFLAGS = $(PLUGIN_LDFLAGS)
endif
