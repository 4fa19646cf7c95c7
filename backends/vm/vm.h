/* The `vm` backend: a QEMU microVM for each sandbox, on the distribution's kernel. A machine of each shape boots once.
 * Its memory and devices are kept in the cache, and every sandbox wakes from a copy. */
#ifndef CORDON_VM_VM_H
#define CORDON_VM_VM_H

#include "monitor/monitor.h"

/* As QEMU sees them, from MONITOR_DIRECTORY. */
#define KERNEL_FILE "/kernel"
#define BOOT_DIRECTORY "/boot"
#define INITRD_FILE BOOT_DIRECTORY "/initrd"

typedef struct Machine {
    Monitor monitor;
    int workspace;                       /* the facts' `workspace_fd` */
    const char *qemu, *kernel, *modules; /* on the host. The last is a directory */
    bool emulates, is_online;
    uint64_t memory; /* that the machine has, in bytes */
    unsigned processors;
    const char *kvm_directory; /* made in /dev, until the outer sandbox has mounted it; or NULL */

    SandboxWarmStart descriptors;
    int commands; /* a socket to QEMU's monitor protocol */
    Buffer replies;
} Machine;

/* kernel.c */
/* Sets `kernel` and `modules`. */
int kernel_find(Machine *machine, SandboxError *error);
/* The guest, and the modules that it needs. */
int kernel_make_initrd(Machine *machine, Buffer *initrd, SandboxError *error);

/* qemu.c */
/* Starts it with that file as the machine's memory. It boots, or else waits for qemu_restore(). */
int qemu_start(Machine *machine, int memory, bool boots, SandboxError *error);
/* Both move the state of the devices, and leave the memory alone. */
int qemu_save(Machine *machine, int file, SandboxError *error);
int qemu_restore(Machine *machine, int file, SandboxError *error);
void qemu_end(Machine *machine);

/* saved.c: starts the machine from its saved boot, which is made first if there is none. */
int saved_wake(Machine *machine, SandboxError *error);

#endif
