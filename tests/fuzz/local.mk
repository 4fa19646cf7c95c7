# Each tests/fuzz/NAME.c is a libFuzzer target; see tests/lib/fuzz.h. FUZZERS=NAME picks one.
FUZZERS = $(sort $(basename $(notdir $(wildcard $(srcdir)/tests/fuzz/*.c))))
FUZZ_SECONDS = 20
FUZZ_CC = clang
fuzz_compile = $(FUZZ_CC) $(DEFS) -I. $(AM_CPPFLAGS) -I$(srcdir)/tests/lib -std=c11 -O1 -g -MMD -MP -D__SANITIZE_ADDRESS__ \
	-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
fuzz_objects = $(patsubst %.c,fuzz/objects/%.o,$(filter %.c,$(1)))
fuzz_linking = --wrap=cordon_service

# The server is too many files to include, so it is linked, and the target's __wrap_ functions stand in for a sandbox.
# Where one of its hidden names is also the core's, its own wins.
fuzz/serve.fuzzer: $(call fuzz_objects,$(filter-out %/http.c %/serve.c,$(serve_la_SOURCES)) plugins/tools/toolbox.c)
fuzz/serve.fuzzer: fuzz_linking = --allow-multiple-definition --wrap=files_command_path \
	$(addprefix --wrap=cordon_,service execute facts open close tools_attach describe_files cancel_files) \
	$(addprefix --wrap=cordon_,control checkpoint_needs_commands file_attributes) \
	$(addprefix --wrap=cordon_context_,create list restart remove)

fuzz/objects/%.o: %.c | $(BUILT_SOURCES)
	$(AM_V_CC)$(MKDIR_P) $(@D) && $(fuzz_compile) -c -o $@ $<

fuzz/core.a: $(call fuzz_objects,$(libcordon_la_SOURCES) $(libbase_la_SOURCES) \
	$(filter-out %/toolbox.c,$(tools_la_SOURCES)) $(filter-out %/search.c,$(search_la_SOURCES)) tests/lib/fuzz-archives.c)
	$(AM_V_AR)rm -f $@ && $(AR) rcs $@ $^

# What a target does not include stays unresolved, so a parser that reached for it would crash and be reported.
fuzz/%.fuzzer: fuzz/objects/tests/fuzz/%.o fuzz/objects/tests/lib/fuzz.o fuzz/core.a Makefile
	$(AM_V_CCLD)$(FUZZ_CC) -fsanitize=fuzzer,address,undefined -no-pie -Wl,--unresolved-symbols=ignore-all -o $@ \
		$(fuzz_linking:%=-Xlinker %) $(filter %.o,$^) fuzz/core.a -Wl,--as-needed $(CJSON_LIBS) $(MICROHTTPD_LIBS) \
		$(CURL_LIBS) $(GNUTLS_LIBS) $(NETTLE_LIBS) $(ARCHIVE_LIBS) $(ZLIB_LIBS) $(ZSTD_LIBS) $(PCRE2_LIBS) $(YAML_LIBS)

# Each runs in fuzz/NAME, which keeps its corpus, its log and any input that failed.
fuzz: $(FUZZERS:%=fuzz/%.fuzzer)
	@status=0; for name in $(FUZZERS); do \
		$(MKDIR_P) fuzz/$$name/corpus; \
		if (cd fuzz/$$name && env -i PATH=/usr/bin HOME="$$PWD" UBSAN_OPTIONS=print_stacktrace=1 ../$$name.fuzzer \
			-max_total_time=$(FUZZ_SECONDS) -max_len=4096 -timeout=25 corpus >log 2>&1); \
		then echo "$$name: $$(tail -n 1 fuzz/$$name/log)"; \
		else status=1; echo "$$name: failed"; grep -v '^#' fuzz/$$name/log | tail -n 80; fi; \
	done; exit $$status

# For `make check`: the targets must keep compiling, though only the slow tests run them.
check-fuzzers: $(BUILT_SOURCES)
	$(AM_V_CC)printf '$(srcdir)/tests/fuzz/%s.c\n' $(FUZZERS) | xargs $(CC) $(DEFS) -I. $(AM_CPPFLAGS) \
		-I$(srcdir)/tests/lib -std=c11 -fsyntax-only -Werror

check-local: check-fuzzers

clean-fuzz:
	rm -rf fuzz

# Not `include`, which Automake would take for its own.
-include $(shell find fuzz/objects -name '*.d' 2>/dev/null)
.PRECIOUS: fuzz/objects/%.o
.PHONY: fuzz check-fuzzers clean-fuzz
