include plugins/common/local.mk
