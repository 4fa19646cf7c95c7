/* On Linux the command holds its own copy of libcordon, and answers to that name when plugins ask for it, which spares
 * each run the loading of a library. Plugins are still found beside the installed one. */
#include "loader/loader.h"
#include "util/path.h"

#include <limits.h>
#include <unistd.h>

const char *loader_locate(Arena *arena)
{
    char self[PATH_MAX] = "";
    const char *directory = readlink("/proc/self/exe", self, sizeof self - 1) > 0
                                ? path_real(arena, path_join(arena, path_parent(arena, self), LIBRARY_FROM_BIN))
                                : NULL;
    return directory ? path_join(arena, directory, CORDON_LIBRARY_NAME) : NULL;
}
