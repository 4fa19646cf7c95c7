if LINUX
# What the local Linux backends share with each other and with the guest.
noinst_LTLIBRARIES += liblinux.la
liblinux_la_SOURCES = \
	backends/linux/cgroups-systemd.c backends/linux/cgroups.c backends/linux/cgroups.h backends/linux/client.c \
	backends/linux/client.h backends/linux/mounts.c backends/linux/mounts.h backends/linux/plan-system.c \
	backends/linux/plan.c backends/linux/plan.h backends/linux/setup.c backends/linux/setup.h \
	backends/linux/wire.c backends/linux/wire.h

plugin_PROGRAMS += cordon-guest
cordon_guest_SOURCES = \
	backends/linux/guest/command.c backends/linux/guest/confine.c backends/linux/guest/guest.h \
	backends/linux/guest/isolate.c backends/linux/guest/main.c backends/linux/guest/processes.c \
	backends/linux/guest/root.c backends/linux/guest/serve.c
cordon_guest_LDADD = liblinux.la libutil.la
cordon_guest_LDFLAGS = $(AM_LDFLAGS)
if !SANITIZED
cordon_guest_LDFLAGS += -all-static
endif

BUILT_SOURCES += backends/linux/filter.inc
CLEANFILES += filter-make

backends/linux/filter.inc: backends/linux/filter-make.c backends/linux/filter-rules.h
	$(AM_V_GEN)$(MKDIR_P) backends/linux && \
	$(CC_FOR_BUILD) -std=c11 -D_GNU_SOURCE -Wall -Wextra $(WERROR) -I$(srcdir)/backends -o filter-make $< $(SECCOMP_FOR_BUILD) && \
	./filter-make >$@.new && mv $@.new $@
endif
EXTRA_DIST += backends/linux/filter-make.c backends/linux/filter-rules.h
