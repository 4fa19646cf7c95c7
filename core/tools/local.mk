cordoninclude_HEADERS += core/include/cordon/pool.h core/include/cordon/tools.h
libcordon_la_SOURCES += \
	core/tools/arguments.c core/tools/clip.c core/tools/clip.h core/tools/commands.c core/tools/files.c \
	core/tools/front-matter.c core/tools/front-matter.h core/tools/instructions.c core/tools/keys.c \
	core/tools/listing.c core/tools/memory.c core/tools/patch-hunks.c core/tools/patch-parse.c core/tools/patch.c \
	core/tools/patch.h core/tools/pool.c core/tools/search.c core/tools/session-list.c core/tools/session-report.c \
	core/tools/session.c core/tools/session.h core/tools/skills.c core/tools/table.c core/tools/toolbox.c \
	core/tools/line.c core/tools/record.c core/tools/tools.h
cordon_SOURCES += core/cli/mcp.c core/cli/tools.c

BUILT_SOURCES += conf/tools.inc
dist_conf_DATA += conf/tools.json conf/SKILL.md
