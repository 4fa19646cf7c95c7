libcordon_la_SOURCES += core/features/env-file.c core/features/git-settings.c core/features/roots.c core/features/secret-copies.c
libcordon_la_SOURCES += \
	core/features/features.h core/features/guards.c core/features/image.c core/features/keys.c \
	core/features/package-keys.c core/features/packages.c core/features/stages.c core/features/tool-keys.c \
	core/features/toolchains.c core/features/search.c \
	core/features/search-ignore.c core/features/search-tracked.c core/features/search-walk.h core/features/tools.c
libcordon_la_SOURCES += \
	core/features/agent-copies.c core/features/agent-files.c core/features/agent-keys.c core/features/agent-login.c \
	core/features/agent-program.c core/features/agent-rewrite.c core/features/agent-settings.c \
	core/features/agent.h core/features/credentials.c core/features/placements.c core/features/secret-sources.c \
	core/features/ceiling.c core/features/registries.c core/features/ssh.c
libcordon_la_SOURCES += core/features/inventory.c
libcordon_la_SOURCES += \
	core/features/bucket.h core/features/bucket-copy.c core/features/bucket-keys.c core/features/bucket-mount.c \
	core/features/bucket-overlay.c core/features/bucket-rclone.c core/features/buckets.c
