/* The guest's end of a byte stream. One thread, the bridge, stands where the host would: it speaks wire.h to the thread
 * that serves, and frames.h to the host. It is part of PID 1, so commands can neither signal nor stop it. */
#ifndef CORDON_GUEST_BRIDGE_H
#define CORDON_GUEST_BRIDGE_H

#include "guest/guest.h"
#include "guest/mux.h"

/* A request of the host's. */
typedef struct Request {
    uint64_t channel;
    WireMessage message;
    const char *payload;
} Request;

/* bridge.c */

/* `payload` has the message's `payload_size`. */
void bridge_answer(Mux *mux, uint64_t channel, WireMessage message, const void *payload);
/* Answers with FAILED, and errno. */
void bridge_refuse(Mux *mux, uint64_t channel, const char *what);
/* Hands a request to the thread that serves, with `input` unless that is -1. Returns the channel of that kind on which
 * it answers; or NULL, once the host has been told. */
Channel *bridge_forward(Mux *mux, const Request *request, int input, const ChannelKind *kind);
/* Passes on an answer of that thread's, with the text that follows it. */
void bridge_pass_on(Mux *mux, const Channel *channel, WireMessage message);

/* bridge-command.c */
void bridge_run(Mux *mux, const Request *request);
/* SIGNAL, CANCEL and RESIZE. */
void bridge_steer(Mux *mux, const Request *request);

/* terminal-keys.c: a terminal's `intercept`. */
size_t terminal_keys_take(Mux *mux, Channel *terminal, const char *data, size_t size);

/* bridge-sockets.c */
void bridge_listen(Mux *mux, const Request *request);
void bridge_connect(Mux *mux, const Request *request);
void bridge_accept(Mux *mux, const Request *request);
void bridge_list_sockets(Mux *mux, const Request *request);

#endif
