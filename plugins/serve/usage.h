/* What each sandbox uses, over time, and what has happened in it. */
#ifndef CORDON_SERVE_USAGE_H
#define CORDON_SERVE_USAGE_H

#include "serve/box.h"

typedef struct Sample {
    int64_t time_ms;
    int64_t cpu_ms; /* since it opened */
    int64_t memory, disk;
    int32_t load; /* since the sample before, in thousandths of its processors */
    int32_t processes;
} Sample;

/* Under the box's lock: its samples, oldest first. */
static inline const Sample *box_samples(const Box *box, size_t *count)
{
    *count = box->samples.size / sizeof(Sample);
    return (const Sample *)(const void *)box->samples.data;
}

/* Adds a sample, unless the last is under a second old. */
void usage_refresh(Box *box);

/* The body of a thread that samples every sandbox until the server stops. */
void *usage_watch(void *server);

/* The reply to one of the core's operations that only ask; NULL if the box is not open, or its backend cannot say. */
cJSON *box_ask(Box *box, const char *operation);

/* api-observe.c */
void put_sample(JsonWriter *json, const char *name, const Box *box, const Sample *sample);

#endif
