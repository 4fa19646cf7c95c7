guest_sources = $(filter-out %/filter-make.c,$(wildcard $(srcdir)/backends/guest/*.c)) \
	$(addprefix $(srcdir)/core/base/,arena.c buffer.c io.c socket.c system-linux.c text.c tree.c) \
	$(addprefix $(srcdir)/core/process/,gauge.c launch.c wire.c wire-payload.c)
guest_inputs = $(guest_sources) $(wildcard $(srcdir)/backends/guest/*.h) libbase.la backends/guest/filter.inc
BUILT_SOURCES += backends/guest/filter.inc
CLEANFILES += cordon-guest cordon-guest-x86_64 cordon-guest-aarch64 filter-make
EXTRA_DIST += backends/guest

# What a stream sends to the far end, for each machine that there is a compiler for. They travel for each sandbox, and so
# are stripped.
plugin_SCRIPTS = $(FOREIGN_GUESTS)
EXTRA_SCRIPTS = cordon-guest-x86_64 cordon-guest-aarch64
guest_cc_x86_64 = $(GUEST_CC_X86_64)
guest_cc_aarch64 = $(GUEST_CC_AARCH64)

cordon-guest-%: $(guest_inputs)
	$(AM_V_CCLD)$(guest_cc_$*) $(DEFS) -I. $(AM_CPPFLAGS) -std=c11 -O2 -pthread -fstack-protector-strong \
		-ffunction-sections -fdata-sections -static -s -Wl,--gc-sections -o $@ $(guest_sources)

if LINUX
# What the guest shares with the host's side.
guest_shared = backends/guest/kernel.h backends/guest/mounts.c backends/guest/mounts.h backends/guest/placement.h \
	backends/guest/hits.c backends/guest/hits.h

# Its own rule, because it may have its own C library.
plugin_SCRIPTS += cordon-guest cordon-guest-$(host_cpu)
# TSan maps a file of its own for writing, which would keep the host's mounts from becoming read-only.
guest_cflags = $(filter-out -fsanitize=thread,$(AM_CFLAGS))

cordon-guest: $(guest_inputs)
	$(AM_V_CCLD)$(GUEST_CC) $(DEFS) -I. $(AM_CPPFLAGS) $(CPPFLAGS) $(guest_cflags) $(CFLAGS) $(GUEST_FLAGS) -Wl,--gc-sections \
		-o $@ $(guest_sources)

cordon-guest-$(host_cpu): cordon-guest
	$(AM_V_GEN)$(STRIP) -o $@ cordon-guest

backends/guest/filter.inc: backends/guest/filter-make.c backends/guest/filter-rules.h
	$(AM_V_GEN)$(MKDIR_P) backends/guest && \
	$(CC_FOR_BUILD) -std=c11 -D_GNU_SOURCE -Wall -Wextra $(WERROR) -I$(srcdir)/backends -o filter-make $< $(SECCOMP_FOR_BUILD) && \
	./filter-make >$@.new && mv $@.new $@

saved-filter: backends/guest/filter.inc
	cp backends/guest/filter.inc $(srcdir)/backends/guest/filter.saved
else
# Only Linux has libseccomp.
backends/guest/filter.inc: backends/guest/filter.saved
	$(AM_V_GEN)$(MKDIR_P) backends/guest && cp $< $@
endif

.PHONY: saved-filter
