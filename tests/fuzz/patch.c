/* A patch, and after a NUL the file that its hunks are applied to. */
#include "tools/patch.h"
#include "fuzz.h"

SEEDS(SEED("*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@ one\n two\n-three\n+four\n\n@@\n-five\n"
           "*** End of File\n*** Add File: c\n+six\n*** Delete File: d\n*** End Patch\n\0"
           "\xEF\xBB\xBFone\r\n two \r\nthree\r\n\r\nfive"));

void fuzz(Input *input)
{
    Patch patch = {0};
    size_t start = strlen(input->text) + (strlen(input->text) < input->size);
    int64_t effort = 100000;
    if (patch_parse(input->arena, arena_text(input->arena, input->text), &patch, &input->error) < 0)
        return;
    for (size_t i = 0; i < patch.count; i++) {
        AUTO_BUFFER Buffer out = {0};
        if (patch.items[i].kind == PATCH_UPDATE)
            patch_apply_hunks(&patch.items[i], input->text + start, input->size - start, &out, &effort, &input->error);
    }
}
