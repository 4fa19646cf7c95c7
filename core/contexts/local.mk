libcordon_la_SOURCES += \
	core/contexts/calls.c core/contexts/cell.c core/contexts/cell.h core/contexts/contexts.h core/contexts/follow.c \
	core/contexts/interpreter.c core/contexts/meter.c core/contexts/protocol.c core/contexts/protocol.h \
	core/contexts/stage.c core/contexts/supervise.c core/contexts/table.c

# The kernels are built in, so that they reach a sandbox on any backend.
context_kernels = core/contexts/inside/kernel.js core/contexts/inside/kernel.py core/contexts/inside/kernel.sh
context_kernels += core/contexts/inside/Kernel.java core/contexts/inside/kernel.R
BUILT_SOURCES += $(context_kernels:=.inc)
python_kernel_parts = core/contexts/inside/libraries.py core/contexts/inside/jupyter.py core/contexts/inside/leftovers.py
EXTRA_DIST += $(context_kernels) $(python_kernel_parts)
core/contexts/inside/%.inc: core/contexts/inside/%
	$(embed_conf)
# As strings, so that only a context that needs a part spends time on compiling it.
core/contexts/inside/kernel.py.inc: core/contexts/inside/kernel.py $(python_kernel_parts)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && { echo "PARTS = {}"; for part in $(python_kernel_parts); do \
		printf "PARTS['%s'] = r'''" $$(basename $$part .py); cat $(srcdir)/$$part; echo "'''"; done; cat $<; } | \
		od -An -v -td1 | sed 's/[0-9][0-9]*/&,/g' >$@
