include backends/linux/local.mk
include backends/namespace/local.mk
include backends/process/local.mk
