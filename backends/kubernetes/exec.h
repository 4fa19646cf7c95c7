/* A command in a pod, whose standard input and output are one byte stream. */
#ifndef CORDON_KUBERNETES_EXEC_H
#define CORDON_KUBERNETES_EXEC_H

#include "kubernetes/cluster.h"
#include "kubernetes/websocket.h"

/* Start from {0}. It must not move while open. */
typedef struct Exec {
    HttpClient client;
    HttpStream connection;
    int fd; /* to poll */
    WebSocketReader reader;

    /* The frame on its way out. TLS wants a write repeated from the same address. */
    unsigned char frame[WEBSOCKET_LONGEST_HEADER + 1 + WEBSOCKET_LARGEST_SENT];
    size_t frame_size, frame_sent;
    size_t input_size; /* of the caller's bytes that were framed, and that no send has yet reported */
} Exec;

int exec_open(Exec *exec, Cluster *cluster, const char *pod, const char *container, const char *const *argv,
              SandboxError *error);

/* As a StreamLink's `send` and `receive`. */
ssize_t exec_send(Exec *exec, const void *data, size_t size);
ssize_t exec_receive(Exec *exec, void *data, size_t size);

void exec_close(Exec *exec);

#endif
