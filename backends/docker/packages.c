/* Lets `--user root` install packages in the image's root, which lasts as long as the container. */
#include "base/text.h"
#include "docker/docker.h"

/* Root has no capability. So apt cannot become the user that it downloads as, or use that user's directories; and dpkg
 * cannot open a read-only file to flush it. */
static const char settings[] =
    "[ ! -d /etc/apt/apt.conf.d ] || echo 'APT::Sandbox::User \"root\"; Dir::Cache::Archives \"cordon/\";' "
    ">/etc/apt/apt.conf.d/zz-cordon\n"
    "[ ! -d /etc/dpkg/dpkg.cfg.d ] || echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/zz-cordon";

bool packages_can_install(const Container *container, const Blueprint *blueprint)
{
    const SandboxSpec *spec = container->setup->spec;
    if (blueprint->uid != 0 || !text_equal(spec->user, "root"))
        return false;
    /* The root is on the engine's disk, where no limit holds. The API route's /etc is there in any case. */
    return !spec->disk || blueprint->attached;
}

/* If this fails, as in an image with no shell, every other command still works. */
void packages_prepare(Container *container)
{
    if (!container->root_is_writable)
        return;
    SandboxRequest request = container_own_request((const char *const[]){"/bin/sh", "-c", settings, NULL});
    SandboxResult *result = cordon_result_new();
    if (result)
        container->route->execute(container, &request, result, &(SandboxError){0});
    cordon_result_free(result);
}

static bool may_install(const SandboxRequest *request)
{
    static const char *const words[] = {"apt-get", "apt ", "dpkg -i", "apk add", "dnf ", "yum ", NULL};
    AUTO_BUFFER Buffer line = {0};
    EACH_STRING(argument, request->argv)
        buffer_join(&line, " ", *argument);
    EACH_STRING(word, words)
        if (strstr(buffer_text(&line), *word))
            return true;
    return false;
}

void packages_explain(const Container *container, const SandboxRequest *request, SandboxResult *result)
{
    bool failed = result->outcome == CORDON_EXITED && result->exit_code != 0;
    if (failed && !container->root_is_writable && text_equal(container->setup->spec->user, "root") &&
        may_install(request))
        cordon_result_deny(result, "file", "/",
                           "is read-only, since docker cannot limit what is written there; --disk 0 would make it "
                           "writable");
}
