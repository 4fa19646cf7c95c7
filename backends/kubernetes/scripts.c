/* The scripts of a pod. Each stream starts with the container's variables, and an empty one after the last. */
#include "kubernetes/scripts.h"
#include "stream/stream.h"

#define MAKE_DIRECTORIES "mkdir -p workspace home etc/" OWN_ETC "; mkdir -m 1777 tmp var shm"
#define BECOME_GUEST "cat /proc/1/environ && printf '\\0' && " STREAM_BOOTSTRAP
#define AWAIT_EXEC "trap 'exit 0' TERM; sleep \"$0\" & wait"
#define IDLE "while :; do sleep 86400 & wait; done"

/* The kubelet starts a container only when the one before it has finished this hook. So the directories and files that
 * `sandbox` mounts belong to its user, with no init container to wait for. */
const char prepare_script[] = "set -e; cd " LINK "; mkfifo in out; mkdir hidden; : >" LAST_WORDS "; chmod 0 hidden\n"
                              "cd " FILES "; " MAKE_DIRECTORIES "\n"
                              "for name; do\n"
                              "  case $name in */*) mkdir -p \"etc/${name%/*}\";; esac; : >\"etc/$name\"\n"
                              "done";

/* Opening the FIFOs and leaving gives the other container the end of its input. */
const char link_script[] = "cd " LINK "; " AWAIT_EXEC "\n"
                           "if [ -p in ]; then exec 3<>in 4<>out; rm in out; exit; fi\n" IDLE;

/* The FIFOs lose their names before any command runs. */
const char join_script[] = "cd " LINK " && [ -p in ] && exec 3>in 4<out && rm in out || exit\n"
                           "{ cat <&4; kill 1; } 3>&- &\n"
                           "exec cat >&3 4<&-";

const char sandbox_script[] = "exec <" LINK "/in >" LINK "/out && " BECOME_GUEST;

const char holder_script[] = AWAIT_EXEC "; [ -d " FILES "/taken ] || exit 0\n" IDLE;

/* The guest shows a copy of /etc in place of the image's, which it could not write to. */
const char nest_script[] = "cd " FILES " && mkdir taken || exit\n"
                           "cp -RP /etc etc 2>/dev/null; chmod -R u+w etc; " MAKE_DIRECTORIES "; cd /\n"
                           "(" BECOME_GUEST " --nest \"$@\"); kill 1";
