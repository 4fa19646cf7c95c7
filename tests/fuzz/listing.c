/* What `stat` in a sandbox tells the server. */
#include "fuzz.h"
#include "serve/api-filesystem.c"
#include "serve/support.c"

SEEDS(SEED("81a4 3 1700000000 user user /a\nb//\na1ff 1 -5 root root /c//\n/a//\n41ed 4096//\n"));

void fuzz(Input *input)
{
    char *rest = (char *)input->text;
    for (Entry entry; next_entry(&rest, &entry);) {
        JsonWriter json = {0};
        put_entry(&json, NULL, &entry);
        AUTO_FREE char *text = json_finish(&json);
        fuzz_expect_json(text);
    }
}
