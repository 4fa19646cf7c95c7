/* What the `vm` backend and the guest, as a virtual machine's init, agree on. See machine.c. */
#ifndef CORDON_GUEST_MACHINE_H
#define CORDON_GUEST_MACHINE_H

#include <stdint.h>

/* In the initrd, the kernel's modules are numbered from 0, in the order in which they load. */
#define MACHINE_MODULE "module-%d"

/* The guest says this, and waits. The machine is saved there, and each copy is then sent a MachineWaking. */
#define MACHINE_BOOTED "cordon-booted\n"

typedef struct MachineWaking {
    int64_t now_ms; /* since 1970 */
    unsigned char seed[64];
} MachineWaking;

/* The tags of two 9p shares of the monitor's view. The kernel keeps copies of what it reads from the first. */
#define MACHINE_ROOT "root"
#define MACHINE_LIVE "live"

/* Of the commands. */
#define MACHINE_CGROUP "/sys/fs/cgroup/sandbox"

/* QEMU's user network. */
#define MACHINE_ADDRESS "10.0.2.15"
#define MACHINE_GATEWAY "10.0.2.2"
#define MACHINE_RESOLVER "10.0.2.3"

#endif
