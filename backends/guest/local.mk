if LINUX
# What the guest shares with the host's side.
guest_shared = backends/guest/kernel.h backends/guest/mounts.c backends/guest/mounts.h backends/guest/placement.h \
	backends/guest/hits.c backends/guest/hits.h

# Its own rule, because it may have its own C library.
plugin_SCRIPTS = cordon-guest
guest_sources = $(filter-out %/filter-make.c,$(wildcard $(srcdir)/backends/guest/*.c)) \
	$(addprefix $(srcdir)/core/base/,arena.c buffer.c io.c socket.c system-linux.c text.c tree.c) \
	$(addprefix $(srcdir)/core/process/,gauge.c launch.c wire.c wire-payload.c)
CLEANFILES += cordon-guest
# TSan maps a file of its own for writing, which would keep the host's mounts from becoming read-only.
guest_cflags = $(filter-out -fsanitize=thread,$(AM_CFLAGS))

cordon-guest: $(guest_sources) $(wildcard $(srcdir)/backends/guest/*.h) libbase.la backends/guest/filter.inc
	$(AM_V_CCLD)$(GUEST_CC) $(DEFS) -I. $(AM_CPPFLAGS) $(CPPFLAGS) $(guest_cflags) $(CFLAGS) $(GUEST_FLAGS) -Wl,--gc-sections \
		-o $@ $(guest_sources)

# What a stream sends to the far end. It is stripped, since it travels for each sandbox.
plugin_SCRIPTS += cordon-guest-$(host_cpu)
CLEANFILES += cordon-guest-x86_64 cordon-guest-aarch64

cordon-guest-$(host_cpu): cordon-guest
	$(AM_V_GEN)$(STRIP) -o $@ cordon-guest

BUILT_SOURCES += backends/guest/filter.inc
CLEANFILES += filter-make

backends/guest/filter.inc: backends/guest/filter-make.c backends/guest/filter-rules.h
	$(AM_V_GEN)$(MKDIR_P) backends/guest && \
	$(CC_FOR_BUILD) -std=c11 -D_GNU_SOURCE -Wall -Wextra $(WERROR) -I$(srcdir)/backends -o filter-make $< $(SECCOMP_FOR_BUILD) && \
	./filter-make >$@.new && mv $@.new $@
endif
EXTRA_DIST += backends/guest
