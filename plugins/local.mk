include plugins/common/local.mk
include plugins/conform/local.mk
include plugins/egress/local.mk
include plugins/intercept/local.mk
include plugins/audit/local.mk
include plugins/archives/local.mk
include plugins/mcp/local.mk
include plugins/serve/local.mk
