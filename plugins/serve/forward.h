/* One request to another HTTP server, over a connection that is already made: to a sandbox's port, or to a replica. */
#ifndef CORDON_SERVE_FORWARD_H
#define CORDON_SERVE_FORWARD_H

#include "serve/http.h"

#include <curl/curl.h>

enum { NO_BODY = -2, UNKNOWN_SIZE = -1 };

typedef struct Forward {
    /* Set these before forward_begin(). */
    Call *call;
    int fd; /* owned */
    const char *method, *target;
    int64_t size; /* of the body */
    int file;     /* which holds the body, from its start. With -1, forward_feed() gives it */
    Buffer *out;  /* takes the reply's body */
    bool upgrade, is_secure;
    bool asks_first; /* the server may refuse the head before any of the body is sent */

    long status;      /* 0 until the reply's head is whole */
    Strings received; /* its header lines */
    bool done;
    CURLcode outcome;

    CURLM *multi;
    CURL *easy;
    struct curl_slist *sent;
    size_t head_size;
    const char *unsent; /* of what forward_feed() was given */
    size_t unsent_size;
    bool dialled, paused, moved, wants_body, has_whole_body;
} Forward;

/* Makes the call's own request a forward, with no body yet, which ends with the call. It takes `fd` over, which may be
 * -1. NULL if memory ran out. */
Forward *forward_call(Call *call, int fd);
void forward_free(Forward *forward);

void forward_add_header(Forward *forward, const char *line);
/* Adds one of the call's headers, unless it describes only the client's connection. */
void forward_pass_header(Forward *forward, const char *name, const char *value);
int forward_begin(Forward *forward);

/* Returns once the server has taken that part of the body, or has answered. */
void forward_feed(Forward *forward, const char *data, size_t size);
/* Ends the body, and returns whether a reply's head has come. */
bool forward_await(Forward *forward);
/* Adds more of the reply's body to `out`, or waits a tick. */
Flow forward_receive(Forward *forward);
/* The value of one of the reply's headers, or NULL. */
const char *forward_header(const Forward *forward, const char *name);
/* Makes the reply the call's own. */
void forward_reply(Forward *forward);

#endif
