# The tables are built in, so that a run reads no file of Cordon's.
BUILT_SOURCES += conf/runtimes.inc conf/toolchains.inc conf/system.inc
dist_conf_DATA += conf/runtimes.json conf/toolchains.json conf/system.json

conf/%.inc: conf/%.json
	$(AM_V_GEN)$(MKDIR_P) conf && od -An -v -td1 $< | sed 's/[0-9][0-9]*/&,/g' >$@
