libcordon_la_SOURCES += \
	core/contexts/calls.c core/contexts/cell.c core/contexts/cell.h core/contexts/contexts.h core/contexts/follow.c \
	core/contexts/interpreter.c core/contexts/meter.c core/contexts/protocol.c core/contexts/protocol.h \
	core/contexts/stage.c core/contexts/supervise.c core/contexts/table.c

# The kernels are built in, so that they reach a sandbox on any backend.
context_kernels = core/contexts/inside/kernel.js core/contexts/inside/kernel.py core/contexts/inside/kernel.sh
context_kernels += core/contexts/inside/Kernel.java core/contexts/inside/kernel.R
BUILT_SOURCES += $(context_kernels:=.inc)
EXTRA_DIST += $(context_kernels) core/contexts/inside/libraries.py
core/contexts/inside/%.inc: core/contexts/inside/%
	$(embed_conf)
# As a string, so that only a context that needs it spends time on compiling it.
core/contexts/inside/kernel.py.inc: core/contexts/inside/libraries.py core/contexts/inside/kernel.py
	$(AM_V_GEN)$(MKDIR_P) $(@D) && { printf "LIBRARIES = r'''"; cat $<; echo "'''"; cat $(<D)/kernel.py; } | \
		od -An -v -td1 | sed 's/[0-9][0-9]*/&,/g' >$@
