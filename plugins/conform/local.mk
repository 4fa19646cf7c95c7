plugin_LTLIBRARIES += conform.la
conform_la_SOURCES = \
	plugins/conform/apart.c plugins/conform/checks-hygiene.c plugins/conform/checks-image.c plugins/conform/checks-kernel.c \
	plugins/conform/checks-contract.c plugins/conform/checks-files.c plugins/conform/checks-limits.c \
	plugins/conform/checks-network.c plugins/conform/conform.c plugins/conform/conform.h \
	plugins/conform/subject.c plugins/conform/trial.c
conform_la_LIBADD = $(PLUGIN_LIBADD)
conform_la_LDFLAGS = $(PLUGIN_LDFLAGS)
