if LINUX
plugin_LTLIBRARIES += landlock.la
landlock_la_SOURCES = backends/landlock/landlock.c backends/landlock/rules.c backends/landlock/rules.h
landlock_la_LIBADD = liblinux.la $(PLUGIN_LIBADD)
landlock_la_LDFLAGS = $(PLUGIN_LDFLAGS)
endif
