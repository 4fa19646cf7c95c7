/* A sandbox's files. The first argument of each operation is the sandbox, and the last holds SandboxFileFlag bits. */
#include "node/call.h"

#include <stdlib.h>
#include <string.h>

typedef struct Collection {
    Value *list;
    uint64_t limit; /* 0 for none */
} Collection;

static int flags_of(const Call *call)
{
    return (int)number_at(call, call->arguments.count - 1);
}

static int read_file(Call *call)
{
    Value *bytes = &call->result;
    if (cordon_read_file(object_at(call, 0), text_at(call, 1), number_at(call, 2), number_at(call, 3), flags_of(call),
                         &bytes->data, &bytes->size, &call->error) < 0) {
        bytes->data = NULL;
        return -1;
    }
    bytes->kind = VALUE_BYTES;
    return 0;
}

static int write_content(Call *call, const Value *content)
{
    return cordon_write_file(object_at(call, 0), text_at(call, 1), content->data, content->size,
                             (uint32_t)number_at(call, 3), flags_of(call), &call->error);
}

static int write_file(Call *call)
{
    return write_content(call, argument(call, 2));
}

static int release_content(void *content, SandboxError *error)
{
    (void)error;
    value_free(content);
    free(content);
    return 0;
}

/* A large file's, which JavaScript hands over in pieces, so that its event loop goes on between them. */
static const ResourceKind content_kind = {'D', release_content};

static int make_content(Call *call)
{
    Value *content = malloc(sizeof *content);
    char *data = malloc(number_at(call, 0));
    if (!content || !data) {
        free(content);
        free(data);
        return call_fail_memory(call);
    }
    *content = (Value){VALUE_BYTES, .data = data, .capacity = number_at(call, 0)};
    return call_give_object(call, 0, &content_kind, &content);
}

static int add_content(Call *call)
{
    Value *content = object_at(call, 0);
    const Value *piece = argument(call, 1);
    if (piece->size > content->capacity - content->size)
        return cordon_fail(&call->error, CORDON_E_INVALID, 0, "the content has grown");
    memcpy(content->data + content->size, piece->data, piece->size);
    content->size += piece->size;
    return 0;
}

static int write_large_file(Call *call)
{
    return write_content(call, object_at(call, 2));
}

static int make_directory(Call *call)
{
    return cordon_make_directory(object_at(call, 0), text_at(call, 1), flags_of(call), &call->error);
}

static Value read_entry(const SandboxEntry *entry)
{
    return VALUES(value_name(entry->path), value_number(entry->type), value_number((double)entry->size),
                  value_number(entry->mode), value_number((double)entry->modified_ns / 1e6), value_name(entry->target));
}

static int stat_file(Call *call)
{
    SandboxEntry *entry;
    if (cordon_stat_file(object_at(call, 0), text_at(call, 1), flags_of(call), &entry, &call->error) < 0)
        return -1;
    call->result = read_entry(entry);
    free(entry);
    return 0;
}

static Collection begin_collection(Call *call, uint64_t limit)
{
    call->result.kind = VALUE_LIST;
    return (Collection){&call->result, limit};
}

static int collect(Collection *collection, Value item)
{
    value_add(collection->list, item);
    if (collection->list->failed || collection->list->count == collection->limit)
        return CORDON_STOP;
    return CORDON_CONTINUE;
}

static int collect_entry(void *collection, const SandboxEntry *entry)
{
    return collect(collection, read_entry(entry));
}

static int list_files(Call *call)
{
    Collection found = begin_collection(call, number_at(call, 3));
    return cordon_list_files(object_at(call, 0), text_at(call, 1), (uint32_t)number_at(call, 2), flags_of(call),
                             collect_entry, &found, &call->error);
}

static int collect_match(void *collection, const SandboxMatch *match)
{
    return collect(collection,
                   VALUES(value_name(match->path), value_number((double)match->line), value_text(match->text)));
}

static int search_files(Call *call)
{
    Collection found = begin_collection(call, number_at(call, 4));
    return cordon_search_files(object_at(call, 0), text_at(call, 1), text_at(call, 2), text_at(call, 3), flags_of(call),
                               collect_match, &found, &call->error);
}

static int move_file(Call *call)
{
    return cordon_move_file(object_at(call, 0), text_at(call, 1), text_at(call, 2), flags_of(call), &call->error);
}

static int remove_file(Call *call)
{
    return cordon_remove_file(object_at(call, 0), text_at(call, 1), flags_of(call), &call->error);
}

static int copy_in(Call *call)
{
    return cordon_copy_in_with(object_at(call, 0), text_at(call, 1), text_at(call, 2), flags_of(call), &call->error);
}

static int copy_out(Call *call)
{
    return cordon_copy_out_with(object_at(call, 0), text_at(call, 1), text_at(call, 2), flags_of(call), &call->error);
}

static int release_baseline(void *baseline, SandboxError *error)
{
    (void)error;
    cordon_baseline_free(baseline);
    return 0;
}

static const ResourceKind baseline_kind = {'B', release_baseline};

static int take_baseline(Call *call)
{
    SandboxBaseline *baseline;
    int status = cordon_baseline_take(object_at(call, 0), &baseline, &call->error);
    return call_give_object(call, status, &baseline_kind, &baseline);
}

static int collect_change(void *collection, const SandboxChange *change)
{
    return collect(collection, VALUES(value_name(change->path), value_text(cordon_change_name((int)change->kind)),
                                      value_number((double)change->size), value_number(change->type)));
}

static int list_changes(Call *call)
{
    Collection found = begin_collection(call, 0);
    return cordon_changes(object_at(call, 0), object_at(call, 1), collect_change, &found, &call->error);
}

const Operation file_operations[] = {
    {"readFile", "Stnnn", read_file},
    {"writeFile", "Stbnn", write_file},
    {"content", "n", make_content},
    {"addContent", "Db", add_content},
    {"writeLargeFile", "StDnn", write_large_file},
    {"makeDirectory", "Stn", make_directory},
    {"stat", "Stn", stat_file},
    {"listFiles", "Stnnn", list_files},
    {"searchFiles", "Stt?tnn", search_files},
    {"move", "Sttn", move_file},
    {"remove", "Stn", remove_file},
    {"copyIn", "St?tn", copy_in},
    {"copyOut", "Sttn", copy_out},
    {"baseline", "S", take_baseline},
    {"changes", "SB", list_changes},
    {0},
};
