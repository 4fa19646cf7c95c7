/* The text of a Seatbelt profile. */
#ifndef CORDON_SEATBELT_PROFILE_H
#define CORDON_SEATBELT_PROFILE_H

#include "seatbelt/rules.h"

typedef struct Network {
    bool open;           /* every address; otherwise none */
    uint64_t proxy_port; /* but for this one on loopback, unless it is 0 */
    bool trustd;         /* commands may ask the system to verify certificates */
} Network;

/* Adds the arguments that give sandbox-exec the profile. Each path is a parameter, so none is ever read as code. */
void profile_add_arguments(Arena *arena, const Rules *rules, Network network, Strings *arguments);

#endif
