plugin_LTLIBRARIES += process.la
process_la_SOURCES = backends/process/process.c
process_la_LIBADD = $(PLUGIN_LIBADD)
process_la_LDFLAGS = $(PLUGIN_LDFLAGS)
