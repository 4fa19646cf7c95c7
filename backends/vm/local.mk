if LINUX
plugin_LTLIBRARIES += vm.la
vm_la_SOURCES = backends/vm/kernel.c backends/vm/qemu.c backends/vm/saved.c backends/vm/vm.c backends/vm/vm.h \
	backends/guest/machine.h
vm_la_CPPFLAGS = $(AM_CPPFLAGS) $(ARCHIVE_CFLAGS)
vm_la_LIBADD = libmonitor.la $(ARCHIVE_LIBS) $(PLUGIN_LIBADD)
vm_la_LDFLAGS = $(PLUGIN_LDFLAGS)
endif
