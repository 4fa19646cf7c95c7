cordoninclude_HEADERS += core/include/cordon/intercept.h
