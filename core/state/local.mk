libcordon_la_SOURCES += \
	core/state/guard-config.c core/state/guard-copy.c core/state/guard-file.c core/state/guard-judge.c \
	core/state/guard-look.c core/state/guard-look.h core/state/guard-mounts.c core/state/guard-record.c \
	core/state/guard-inherit.c core/state/guard-survey.c core/state/guard-walk.c core/state/guard.h
libcordon_la_SOURCES += \
	core/state/accounts.c core/state/clone.c core/state/compare.c core/state/compare.h core/state/copies.c \
	core/state/copies.h core/state/dry-run.c core/state/held-apply.c core/state/held-apply.h core/state/held-blobs.c \
	core/state/held-choice.c core/state/held-choice.h core/state/held-diff.c core/state/held-history.c \
	core/state/held-record.c \
	core/state/held-renames.c core/state/held-stage.c core/state/held-verdict.c core/state/held-write.c \
	core/state/held.c core/state/held.h core/state/keys.c core/state/manifest-entries.c \
	core/state/manifest-environment.c core/state/manifest.c core/state/manifest-root.c core/state/manifest-mount.c core/state/manifest.h core/state/named.c \
	core/state/out.c core/state/review.c core/state/review.h core/state/seed.c core/state/snapshot.c \
	core/state/snapshot.h core/state/state.h core/state/store-stage.c core/state/store.c core/state/store.h
libcordon_la_SOURCES += \
	core/state/digest.c core/state/digest.h core/state/ephemeral.c core/state/ephemeral.h core/state/inputs.c \
	core/state/inputs.h core/state/home.c core/state/home.h core/state/store-record.c
libcordon_la_SOURCES += core/state/build-cache.c core/state/build-places.c core/state/build-places.h
libcordon_la_SOURCES += core/state/checkpoint.c core/state/volumes.c
