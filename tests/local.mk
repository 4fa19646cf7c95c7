# Tests and benchmarks use an installed tree, under a prefix that the build never saw.
stage: all
	$(AM_V_GEN)rm -rf stage.new && $(MAKE) $(AM_MAKEFLAGS) -s install DESTDIR='$(abs_builddir)/stage.new' >stage.log 2>&1 && \
	rm -rf stage && mv 'stage.new$(prefix)' stage && rm -rf stage.new || { cat stage.log; exit 1; }
.PHONY: stage
