/* What the bytes of a parsed dump mean: fields, elements, text and class names. */
#include "dump.h"

#include <string.h>

static const struct {
    unsigned size;
    char letter;
    const char *array_name;
} primitives[TYPE_LONG + 1] = {
    [TYPE_BOOLEAN] = {1, 'Z', "boolean[]"}, [TYPE_CHAR] = {2, 'C', "char[]"},
    [TYPE_FLOAT] = {4, 'F', "float[]"},     [TYPE_DOUBLE] = {8, 'D', "double[]"},
    [TYPE_BYTE] = {1, 'B', "byte[]"},       [TYPE_SHORT] = {2, 'S', "short[]"},
    [TYPE_INT] = {4, 'I', "int[]"},         [TYPE_LONG] = {8, 'J', "long[]"},
};

/* ---- Fields and elements ------------------------------------------------------------------- */

unsigned dump_type_size(const dump *d, unsigned type) {
    if (type == TYPE_REF)
        return d->id_size;
    return type <= TYPE_LONG ? primitives[type].size : 0;
}

uint64_t dump_big_endian(const uint8_t *bytes, unsigned size) {
    uint64_t number = 0;
    for (unsigned i = 0; i < size; i++)
        number = number << 8 | bytes[i];
    return number;
}

uint64_t dump_element(const dump *d, const dump_object *array, size_t index) {
    unsigned size = dump_type_size(d, array->type);
    return dump_big_endian(array->data + index * size, size);
}

dump_fields dump_fields_of(const dump *d, const dump_object *object) {
    const dump_class *c = object->tag == SUB_INSTANCE ? dump_class_of(d, object) : NULL;
    return (dump_fields){.d = d, .object = object, .owner = c};
}

bool dump_next_field(dump_fields *f) {
    if (f->owner && f->next == f->owner->field_count) {
        f->owner = f->owner->inherits_from;
        f->next = 0;
    }
    if (!f->owner)
        return false;
    f->field = f->owner->fields[f->next++];
    unsigned size = dump_type_size(f->d, f->field.type);
    if (size > f->object->size - f->position)
        return false;
    f->field.bits = dump_big_endian(f->object->data + f->position, size);
    f->position += size;
    return true;
}

dump_field dump_field_named(const dump *d, const dump_object *object, const char *name) {
    for (dump_fields f = dump_fields_of(d, object); dump_next_field(&f);)
        if (strcmp(f.field.name, name) == 0)
            return f.field;
    return (dump_field){.name = name};
}

/* ---- Text ---------------------------------------------------------------------------------- */

static const uint32_t least_with_tail[] = {0, 0x80, 0x800, 0x10000};

static bool is_surrogate(uint32_t code) { return code >= 0xD800 && code <= 0xDFFF; }

bool dump_is_utf8(const char *text, size_t size) {
    for (size_t i = 0; i < size;) {
        uint32_t code = (uint8_t)text[i++];
        if (code < 0x80)
            continue;
        unsigned tail = code >= 0xF0 ? 3 : code >= 0xE0 ? 2 : 1;
        if (code < 0xC0 || code > 0xF7 || tail > size - i)
            return false;
        code &= 0x3FU >> tail;
        for (size_t end = i + tail; i < end; i++) {
            if ((text[i] & 0xC0) != 0x80)
                return false;
            code = code << 6 | (text[i] & 0x3FU);
        }
        if (code < least_with_tail[tail] || code > 0x10FFFF || is_surrogate(code))
            return false;
    }
    return true;
}

static char *put_utf8(char *out, uint32_t code) {
    static const uint8_t lead[] = {0x00, 0xC0, 0xE0, 0xF0};
    unsigned tail = 3;
    while (code < least_with_tail[tail])
        tail--;
    *out++ = (char)(lead[tail] | code >> 6 * tail);
    while (tail--)
        *out++ = (char)(0x80 | (code >> 6 * tail & 0x3F));
    return out;
}

typedef enum { LATIN1, UTF16_BIG, UTF16_LITTLE } encoding;

static uint32_t code_unit(const uint8_t *data, encoding e, size_t i) {
    if (e == LATIN1)
        return data[i];
    return (uint32_t)data[2 * i + (e == UTF16_LITTLE)] << 8 | data[2 * i + (e == UTF16_BIG)];
}

static char *decode(const uint8_t *data, encoding e, size_t units, size_t *size) {
    char *text = allocate_array(3 * units + 1, 1), *out = text;
    for (size_t i = 0; i < units; i++) {
        uint32_t code = code_unit(data, e, i);
        uint32_t next = i + 1 < units ? code_unit(data, e, i + 1) : 0;
        if (code >> 10 == 0xD800 >> 10 && next >> 10 == 0xDC00 >> 10) {
            code = 0x10000 + ((code & 0x3FF) << 10 | (next & 0x3FF));
            i++;
        }
        out = put_utf8(out, is_surrogate(code) ? 0xFFFD : code);
    }
    if (size)
        *size = (size_t)(out - text);
    return text;
}

char *dump_text(const dump *d, uint64_t string_id, size_t *size) {
    const dump_object *string = dump_find_object(d, string_id);
    const dump_class *c = string ? dump_class_of(d, string) : NULL;
    if (!c || strcmp(c->source_name, "java.lang.String") != 0)
        return NULL;
    const dump_object *array = dump_find_object(d, dump_field_named(d, string, "value").bits);
    if (!array || (array->type != TYPE_BYTE && array->type != TYPE_CHAR))
        return NULL;
    if (array->type == TYPE_BYTE && dump_field_named(d, string, "coder").bits)
        return decode(array->data, UTF16_LITTLE, array->size / 2, size);
    if (array->type == TYPE_BYTE)
        return decode(array->data, LATIN1, array->size, size);

    /* Readers show only the slice of a char[] that these fields give, where String has them. */
    size_t units = array->size / 2;
    uint64_t offset = dump_field_named(d, string, "offset").bits;
    dump_field count = dump_field_named(d, string, "count");
    if (offset > units)
        return NULL;
    units -= (size_t)offset;
    if (count.type == TYPE_INT && count.bits < units)
        units = (size_t)count.bits;
    return decode(array->data + 2 * offset, UTF16_BIG, units, size);
}

/* ---- Class names --------------------------------------------------------------------------- */

const char *dump_primitive_array_name(unsigned type) {
    return type <= TYPE_LONG ? primitives[type].array_name : NULL;
}

bool dump_is_array_name(const char *source_name) {
    size_t size = strlen(source_name);
    return size >= 2 && strcmp(source_name + size - 2, "[]") == 0;
}

/* The element's name in what follows a descriptor's brackets, "I" or "Lvm/Node;"; or NULL. */
static const char *element_name(const char *descriptor, size_t *size) {
    size_t length = strlen(descriptor);
    if (length > 2 && descriptor[0] == 'L' && descriptor[length - 1] == ';') {
        *size = length - 2;
        return descriptor + 1;
    }
    for (unsigned type = TYPE_BOOLEAN; type <= TYPE_LONG && length == 1; type++) {
        if (primitives[type].letter == descriptor[0]) {
            *size = strlen(primitives[type].array_name) - 2;
            return primitives[type].array_name;
        }
    }
    return NULL;
}

char *dump_source_name(const char *name) {
    size_t dimensions = strspn(name, "["), size = strlen(name);
    const char *element = dimensions ? element_name(name + dimensions, &size) : NULL;
    if (!element) {
        element = name;
        dimensions = 0;
    }
    char *source_name = allocate_array(size + 2 * dimensions + 1, 1), *out = source_name;
    for (size_t i = 0; i < size; i++)
        *out++ = element[i] == '/' ? '.' : element[i];
    while (dimensions--) {
        *out++ = '[';
        *out++ = ']';
    }
    return source_name;
}
