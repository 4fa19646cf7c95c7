/* The scripts for /bin/sh that a pod runs until its guest takes over, and the places that they use. */
#ifndef CORDON_KUBERNETES_SCRIPTS_H
#define CORDON_KUBERNETES_SCRIPTS_H

/* The two volumes. */
#define LINK "/run/cordon/link"
#define FILES "/run/cordon/files"
/* Wrappers keep most of their files here. One mount serves them all, so a ready pod fits whichever there are. */
#define OWN_ETC "cordon"
/* Any user may write to the kubelet's file for last words, which is on the node's disk. So it goes out of reach. */
#define LAST_WORDS "hidden/log"

/* The postStart hook of `link`. Its arguments are the files that go in /etc. */
extern const char prepare_script[];
/* PID 1 of `link`. $0 is how many seconds to wait for the exec. */
extern const char link_script[];
/* The exec in `link`. */
extern const char join_script[];
/* PID 1 of `sandbox`. $0 is where to keep the guest. */
extern const char sandbox_script[];

/* PID 1 of a nested pod. $0 is how many seconds to wait for the exec. */
extern const char holder_script[];
/* The exec there. $0 is where to keep the guest, and the arguments follow its --nest. */
extern const char nest_script[];

#endif
