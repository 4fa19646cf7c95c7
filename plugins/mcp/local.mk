cordoninclude_HEADERS += core/include/cordon/mcp.h
