cordoninclude_HEADERS += \
	core/include/cordon/archives.h core/include/cordon/cache.h core/include/cordon/command.h \
	core/include/cordon/config.h core/include/cordon/cordon.h core/include/cordon/error.h \
	core/include/cordon/files.h core/include/cordon/images.h core/include/cordon/intercept.h \
	core/include/cordon/mcp.h core/include/cordon/named.h core/include/cordon/packages.h \
	core/include/cordon/plugin.h core/include/cordon/policy.h core/include/cordon/pool.h \
	core/include/cordon/request.h core/include/cordon/result.h core/include/cordon/sandbox.h \
	core/include/cordon/spec.h core/include/cordon/tools.h \
	core/include/cordon/search.h core/include/cordon/toolbox.h
cordoninclude_HEADERS += core/include/cordon/context.h
cordoninclude_HEADERS += core/include/cordon/held.h core/include/cordon/question.h core/include/cordon/ssh.h core/include/cordon/running.h core/include/cordon/text-diff.h
cordoninclude_HEADERS += core/include/cordon/checkpoint.h
