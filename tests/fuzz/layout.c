/* The name of an image, and then a file from `docker save`, of either age, or from `docker export`. Any digest fits. */
#include "fuzz.h"
#include "images/images.h"

#include "images/digest.c"
#define digest_check(digest, ...) ((void)(digest), 0)
#include "common/image-reference.c"
#include "images/layer.c"
#include "images/manifest.c"
#include "images/on-disk.c"

#define HASH(first) first "123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define BLOB(first) "\"size\":1,\"digest\":\"sha256:" HASH(first) "\""
#define CONFIG "\t{\"config\":{\"Env\":[\"A=b\"]},\"rootfs\":{\"diff_ids\":[\"sha256:" HASH("2") "\"]}}\n"
SEEDS(SEED("b:1\nfmanifest.json\t[{\"RepoTags\":[\"a\"]},{\"RepoTags\":[\"b:1\"],\"Config\":\"" HASH(
          "1") ".json\","
               "\"Layers\":[\"c/layer.tar\"]}]\nf" HASH("1") ".json" CONFIG "lc/layer.tar\t../d\ntd\tbin/sh"),
      SEED("\nfmanifest.json\t[{\"Config\":\"sha256:" HASH("1") "\",\"Layers\":[\"" HASH("3") ".tar.gz\"]}]\n"
                                                                                              "fsha256:" HASH("1")
                                                                                                  CONFIG
           "l" HASH("3") ".tar.gz\t" OUTSIDE "/file"),
      SEED("\nfoci-layout\nfindex.json\t{\"manifests\":[{" BLOB(
          "0") ",\"annotations\":{\"io.containerd.image.name\":"
               "\"a\"}},{" BLOB("0") ",\"platform\":{\"os\":\"linux\",\"architecture\":\"s390x\"}}]}\n"
                                     "fblobs/sha256/" HASH("0") "\t{\"config\":{" BLOB("1") "},\"layers\":[{" BLOB(
                                         "2") "}]}\n"
                                              "fblobs/sha256/" HASH("1") CONFIG "tblobs/sha256/" HASH("2") "\tbin/sh"),
      SEED("\nlmanifest.json\t../../outside/file"), SEED("\nfbin/sh"));

static void advance(uint64_t files, uint64_t bytes)
{
    (void)files, (void)bytes;
}

void fuzz(Input *input)
{
    const SandboxImageOrder order = {.most_bytes = 1 << 20, .most_files = 200, .advance = advance};
    const char *choice = fuzz_line(input);
    AUTO_FD int entry = fuzz_directory(INSIDE), archive = fuzz_archive(input, 1);
    const char *file = arena_format(input->arena, "/proc/self/fd/%d", archive);
    if (saved_unpack(&order, file, *choice ? choice : NULL, INSIDE, &input->error) < 0)
        assert(input->error.code && input->error.code != CORDON_E_MEMORY && input->error.os_error != EROFS);
    else
        assert(has(entry, ENTRY_ROOT) && !has(entry, ENTRY_PARTS));
}
