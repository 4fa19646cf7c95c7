/* Python with a sanitizer's runtime, which must come before a sanitized library. Unlike LD_PRELOAD, this reaches each
 * Python that a test starts by sys.executable, and no other program. */
#include <stdlib.h>

int Py_BytesMain(int argc, char **argv);

/* Python leaves much unfreed at its end. */
int __lsan_is_turned_off(void) /* NOLINT(*reserved-identifier*) */
{
    return 1;
}

int main(int argc, char **argv)
{
    /* Its own allocator would hide a buffer that the library uses too late. */
    setenv("PYTHONMALLOC", "malloc", 1);
    return Py_BytesMain(argc, argv);
}
