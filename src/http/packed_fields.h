/* A list of fields in one buffer, with their lengths, so that reading them back needs no parser. */
#pragma once

#include "base/buf.h"
#include "http/message.h"

/* Stands before each field's name and value. */
struct packed_lengths {
    uint32_t name : 24;
    uint32_t id : 8;
    uint32_t value;
};

/* Returns the copy of the field's name. */
static inline char *packed_field_add(struct buf *fields, const struct field *field)
{
    struct packed_lengths lengths = {(uint32_t)field->name.len, field->id,
                                     (uint32_t)field->value.len};
    size_t size = sizeof(lengths) + field->name.len + field->value.len;
    char *name =
        (char *)memcpy(buf_reserve(fields, size), &lengths, sizeof(lengths)) + sizeof(lengths);
    memcpy(name, field->name.ptr, field->name.len);
    memcpy(name + field->name.len, field->value.ptr, field->value.len);
    buf_commit(fields, size);
    return name;
}

/* Takes the next field off `fields`. False at their end. */
static inline bool packed_field_next(struct slice *fields, struct field *field)
{
    struct packed_lengths lengths;
    if (fields->len == 0)
        return false;
    memcpy(&lengths, fields->ptr, sizeof(lengths));
    const char *name = fields->ptr + sizeof(lengths);
    *field = (struct field){
        {name, lengths.name}, {name + lengths.name, lengths.value}, .id = lengths.id};
    *fields = slice_from(*fields, sizeof(lengths) + lengths.name + lengths.value);
    return true;
}
