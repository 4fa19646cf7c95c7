if LINUX
# The host's side of the guest, which the local Linux backends share.
noinst_LTLIBRARIES += liblinux.la
liblinux_la_SOURCES = $(guest_shared) \
	backends/linux/cgroups-systemd.c backends/linux/cgroups.c backends/linux/cgroups.h backends/linux/child.h \
	backends/linux/counter.c backends/linux/counter.h \
	backends/linux/channel.h backends/linux/execute.c backends/linux/standby.c \
	backends/linux/client.c backends/linux/client.h backends/linux/identity.c backends/linux/isolated.c backends/linux/namespaced.c \
	backends/linux/local.c backends/linux/local.h backends/linux/plan-limits.c backends/linux/plan-overlay.c \
	backends/linux/plan-system.c backends/linux/plan.c backends/linux/plan.h backends/linux/start.c \
	backends/linux/plan-etc.c backends/linux/verdict.c backends/linux/verdict.h
endif
EXTRA_DIST += backends/linux/packages.build
