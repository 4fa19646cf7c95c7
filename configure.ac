AC_INIT([Cordon], [0.2.0], [], [cordon])

# Autoconf's checks tidy up with `rm -f core`, for a core dump. Here that name is a folder.
rm() {
    for cordon_word do
        shift
        test "$cordon_word" = core || set -- "$@" "$cordon_word"
    done
    command rm "$@"
}

AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([build-aux/m4])
AC_CONFIG_HEADERS([build-config.h])
AC_REQUIRE_AUX_FILE([tap-driver.sh])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])
AC_CANONICAL_HOST

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_PROG_AWK
AM_PROG_AR
LT_INIT([disable-static dlopen])
# On macOS libtool would record where a library is installed, and then the tree could not move.
archive_cmds=$(printf %s "$archive_cmds" | sed 's|-install_name ..rpath/|-install_name @rpath/|')
archive_expsym_cmds=$(printf %s "$archive_expsym_cmds" | sed 's|-install_name ..rpath/|-install_name @rpath/|')
AC_SEARCH_LIBS([dlopen], [dl])

AS_CASE([$host_os], [linux*], [linux=yes], [linux=no])
AM_CONDITIONAL([LINUX], [test "$linux" = yes])
# Only there can a saved interpreter be resumed.
AM_CONDITIONAL([LINUX_X86_64], [test "$linux $host_cpu" = "yes x86_64"])
AC_CHECK_DECL([__GLIBC__], [glibc=yes], [glibc=no])
AM_CONDITIONAL([GLIBC], [test "$glibc" = yes])

# Homebrew keeps libarchive out of pkg-config's sight, and the compiler does not look in its prefix.
AS_IF([test "$linux" = no && brew_prefix=$(brew --prefix 2>/dev/null)], [
    export PKG_CONFIG_PATH="${PKG_CONFIG_PATH:+$PKG_CONFIG_PATH:}$brew_prefix/opt/libarchive/lib/pkgconfig"
    CPPFLAGS="$CPPFLAGS -isystem $brew_prefix/include"
    LDFLAGS="$LDFLAGS -L$brew_prefix/lib"
])

# Each version is the first with what the comment names.
PKG_CHECK_MODULES([CJSON], [libcjson >= 1.7.13]) # cJSON_SetValuestring

# For plugins alone, so that a run which needs none of them loads none.
PKG_CHECK_MODULES([CURL], [libcurl >= 7.66]) # curl_multi_poll
PKG_CHECK_MODULES([ARCHIVE], [libarchive >= 3.3.3]) # zstd
PKG_CHECK_MODULES([GIT2], [libgit2 >= 1.1])
PKG_CHECK_MODULES([GNUTLS], [gnutls >= 3.6.5]) # TLS 1.3
PKG_CHECK_MODULES([NETTLE], [nettle])
AS_IF([test "$linux" = yes], [PKG_CHECK_MODULES([YAML], [yaml-0.1])])
AS_IF([test "$linux" = yes],
      [PKG_CHECK_MODULES([MICROHTTPD], [libmicrohttpd >= 0.9.71])], dnl enum MHD_Result
      [PKG_CHECK_MODULES([MICROHTTPD], [libmicrohttpd >= 0.9.73])]) # MHD_run_wait
PKG_CHECK_MODULES([PCRE2], [libpcre2-8 >= 10.36])
PKG_CHECK_MODULES([PICTURE], [libpng >= 1.6.22 libjpeg libwebp])
PKG_CHECK_MODULES([ZLIB], [zlib])
PKG_CHECK_MODULES([ZSTD], [libzstd >= 1.4]) # ZSTD_compressStream2

# CORDON_NEED(WHAT, INCLUDES, STATEMENT): for what pkg-config cannot tell.
AC_DEFUN([CORDON_NEED], [
    AC_MSG_CHECKING([for $1])
    AC_COMPILE_IFELSE([AC_LANG_PROGRAM([$2], [$3])], [AC_MSG_RESULT([yes])], [
        AC_MSG_RESULT([no])
        AC_MSG_ERROR([Cordon needs $1])
    ])
])
cordon_flags=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $PICTURE_CFLAGS"
CORDON_NEED([the headers of giflib 5.1 or later], [#include <gif_lib.h>], [DGifCloseFile(0, 0);])
CORDON_NEED([libjpeg-turbo as its libjpeg], [#include <stdio.h>
#include <jpeglib.h>], [return JCS_EXT_RGBA;])
CPPFLAGS=$cordon_flags
AS_IF([test "$linux" = yes], [
    CORDON_NEED([the headers of Linux 5.13 or later], [#include <linux/landlock.h>], [])
    CORDON_NEED([glibc 2.33, musl 1.2.2 or later], [#include <sys/syscall.h>], [return SYS_close_range;])
])

# The seccomp filter is made at build time, so libseccomp is needed on the machine that builds, not the one that runs.
AC_ARG_VAR([CC_FOR_BUILD], [C compiler for programs that run during the build])
AC_ARG_VAR([SECCOMP_FOR_BUILD], [flags that link libseccomp into those programs])
AS_IF([test "$cross_compiling" = yes], [: "${CC_FOR_BUILD=cc}"], [: "${CC_FOR_BUILD=$CC}"])
: "${SECCOMP_FOR_BUILD=-lseccomp}"
AS_IF([test "$linux$cross_compiling" = yesno], [PKG_CHECK_MODULES([SECCOMP], [libseccomp >= 2.5])])

AC_CHECK_PROG([LOWDOWN], [lowdown], [lowdown])
AM_CONDITIONAL([MAN_PAGES], [test -n "$LOWDOWN"])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WERROR=-Werror])
AC_SUBST([WERROR])

AC_ARG_ENABLE([sanitizers], [AS_HELP_STRING([--enable-sanitizers@<:@=LIST@:>@], [build with sanitizers @<:@address,undefined@:>@])])
AS_CASE([$enable_sanitizers], [yes], [enable_sanitizers=address,undefined], [no], [enable_sanitizers=])
AS_IF([test -n "$enable_sanitizers"],
      [SANITIZE="-fsanitize=$enable_sanitizers -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([SANITIZE])
AM_CONDITIONAL([SANITIZED], [test -n "$SANITIZE"])

# glibc's start-up asks the processor about its caches, which takes half a millisecond in a virtual machine. musl's does
# not, so the guest is built with musl where that is installed. The kernel's headers are then found last.
AC_ARG_VAR([GUEST_CC], [C compiler for the guest, the static first process of a sandbox])
AS_IF([test -z "$SANITIZE" && test "$cross_compiling" = no], [AC_CHECK_PROG([GUEST_CC], [musl-gcc], [musl-gcc])])
: "${GUEST_CC:=$CC}"
AS_IF([test -z "$SANITIZE"], [GUEST_FLAGS=-static])
AS_IF([test "$GUEST_CC" = musl-gcc],
      [GUEST_FLAGS="$GUEST_FLAGS -idirafter /usr/include/$($CC -print-multiarch) -idirafter /usr/include"])
AC_SUBST([GUEST_FLAGS])
AS_IF([test "$linux" = yes], [
    AC_MSG_CHECKING([whether $GUEST_CC links the guest])
    AC_LANG_CONFTEST([AC_LANG_PROGRAM])
    AS_IF([$GUEST_CC $GUEST_FLAGS -o conftest conftest.c >&AS_MESSAGE_LOG_FD 2>&1], [AC_MSG_RESULT([yes])], [
        AC_MSG_RESULT([no])
        AC_MSG_ERROR([Cordon needs musl-gcc, or a static C library such as the package glibc-static])
    ])
])

# A sandbox behind a stream may be on another kind of machine, and from macOS always is.
AC_DEFUN([CORDON_FOREIGN_GUEST], [
    AC_ARG_VAR([$2], [C compiler for static programs of Linux on $1, or empty for no such guest])
    AS_IF([test "$linux $host_cpu" != "yes $1"], [
        AS_IF([test -z "${$2+set}$SANITIZE"], [
            AC_CHECK_PROGS([$2], [$1-linux-musl-gcc $1-linux-gnu-gcc zig])
            AS_IF([test "$$2" = zig], [$2="zig cc -target $1-linux-musl"])
        ])
        AS_IF([test -n "$$2"], [FOREIGN_GUESTS="$FOREIGN_GUESTS cordon-guest-$1"])
    ])
])
CORDON_FOREIGN_GUEST([x86_64], [GUEST_CC_X86_64])
CORDON_FOREIGN_GUEST([aarch64], [GUEST_CC_AARCH64])
AC_SUBST([FOREIGN_GUESTS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
