include backends/linux/local.mk
include backends/namespace/local.mk
include backends/process/local.mk
include backends/bwrap/local.mk
include backends/landlock/local.mk
include backends/docker/local.mk
include backends/seatbelt/local.mk
include backends/e2b/local.mk
