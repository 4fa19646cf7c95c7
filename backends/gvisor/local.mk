if LINUX
plugin_LTLIBRARIES += gvisor.la
gvisor_la_SOURCES = backends/gvisor/bundle.c backends/gvisor/bundle.h backends/gvisor/gvisor.c
gvisor_la_LIBADD = libmonitor.la $(PLUGIN_LIBADD)
gvisor_la_LDFLAGS = $(PLUGIN_LDFLAGS)

# It runs among another program's libraries, so it takes none of the build's flags. It is built into the plugin.
BUILT_SOURCES += statx.inc
CLEANFILES += statx.so

statx.so: backends/gvisor/statx.c
	$(AM_V_CCLD)$(CC) -O2 -Wall -Wextra $(WERROR) -fPIC -nostdlib -shared -s -Wl,-z,noseparate-code -o $@ $<

statx.inc: statx.so
	$(embed_conf)
endif
EXTRA_DIST += backends/gvisor/statx.c
