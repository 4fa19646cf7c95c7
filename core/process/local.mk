libbase_la_SOURCES += \
	core/process/launch.c core/process/launch.h core/process/relay.c core/process/relay.h core/process/scratch.c \
	core/process/scratch.h
libbase_la_SOURCES += core/process/gauge.c core/process/gauge.h core/process/wire-payload.c core/process/wire.h
libbase_la_SOURCES += core/process/memory.c core/process/memory.h core/process/cgroup.h
libbase_la_SOURCES += core/process/feeder.c core/process/input.c core/process/input.h
libbase_la_SOURCES += core/process/close-on-fork.c core/process/close-on-fork.h core/process/pace.c core/process/pace.h
if LINUX
libbase_la_SOURCES += core/process/cgroup.c core/process/input-file.c core/process/input-pipe.c core/process/wire.c
endif
libcordon_la_SOURCES += core/process/spawn.c
