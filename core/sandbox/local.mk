libcordon_la_SOURCES += \
	core/sandbox/command.c core/sandbox/control.c core/sandbox/environment.c core/sandbox/execute.c \
	core/sandbox/command-lines.c core/sandbox/command-lines.h core/sandbox/explain.c core/sandbox/explain-guards.c core/sandbox/explain-files.c \
	core/sandbox/explain-modules.c core/sandbox/explain-programs.c \
	core/sandbox/layers.c core/sandbox/open.c core/sandbox/policy.c core/sandbox/pool.c core/sandbox/pool.h \
	core/sandbox/progress.c core/sandbox/progress.h core/sandbox/request.c core/sandbox/result.c \
	core/sandbox/result.h core/sandbox/sandbox.h core/sandbox/stage.c core/sandbox/stage.h core/sandbox/survey.c \
	core/sandbox/limits.c core/sandbox/admission.c core/sandbox/admission.h core/sandbox/ending.c core/sandbox/ending.h
