/* The `image` guarantee, for a backend that takes an image as a directory. */
#include "conform/conform.h"
#include "util/path.h"
#include "util/text.h"

/* An image of the backend's own shell, and nothing else. */
#define BUILD                                                                                                          \
    "for f in /bin/sh $(ldd /bin/sh | grep -o '/[^ ]*'); do mkdir -p \"root${f%%/*}\" && cp \"$f\" \"root$f\" || "     \
    "exit; "                                                                                                           \
    "done; mkdir root/etc && echo image >root/etc/note"
#define LOOK "[ -e /usr/bin/env ] && echo system; [ -e /etc/note ] && read -r line </etc/note && echo \"$line\"; true"

static void image(Trial *trial)
{
    const char *root = path_join(&trial->arena, trial->directory, "root");
    Sandbox *control = trial_open(trial, "{}");
    SandboxError error;
    if (control && cordon_spec(control)->image)
        trial_skip(trial, "the control needs a sandbox with no image; drop --image");
    trial_expect_output(trial, trial_sh(trial, control, LOOK), "system\n");
    trial_expect_output(trial, trial_sh(trial, control, BUILD), "");
    if (control && trial->verdict == PASSED && cordon_copy_out(control, "root", root, &error) < 0)
        trial_expect(trial, false, NULL, arena_format(&trial->arena, "to copy an image out: %s", error.message));
    Sandbox *sandbox = trial_open(trial, "{\"image\": %s}", trial_as_json(trial, root));
    trial_expect_output(trial, trial_sh(trial, sandbox, LOOK), "image\n");
    trial_expect_output(trial, trial_sh(trial, sandbox, "echo changed >/etc/note; " LOOK), "changed\n");
    trial_expect(trial, text_equal(trial_read(trial, "root/etc/note"), "image\n"), NULL,
                 "the image's own files to be unchanged");
}

const Check image_checks[] = {
    {"the root is the image's, and writes to it stay in the sandbox", CORDON_ENFORCES_IMAGE, CORDON_CAN_IMAGE_ROOT,
     image},
    {0},
};
