libcordon_la_SOURCES += \
	core/packages/index.c core/packages/install.c core/packages/keys.c core/packages/manager.h core/packages/npm.c \
	core/packages/packages.c core/packages/packages.h core/packages/pip.c
