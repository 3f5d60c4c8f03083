#include "vocabulary.h"

static void join_name(identifier *name, const char *prefix, const char *stem, const char *suffix) {
    name->length = (size_t)snprintf(name->text, sizeof name->text, "%s%s%s", prefix, stem, suffix);
}

const vocabulary *get_vocabulary() {
    static const char *const modules[] = {"", "app.", "app.models.", "http.", "db.orm.", "cache."};
    static const char *const types[] = {"User",         "Order",      "Session",  "Request",
                                        "Row",          "Connection", "LineItem", "Token",
                                        "EventHandler", "Node"};
    static const char *const prefixes[] = {"", "", "", "last_", "max_", "default_"};
    static const char *const suffixes[] = {"", "s", "_id", "", "", ""};
    static const char *const stems[] = {
        "id",           "name",       "type",    "value",    "parent",      "owner",
        "status",       "x",          "y",       "size",     "price",       "title",
        "url",          "body",       "header",  "user",     "order",       "session",
        "created_at",   "updated_at", "address", "quantity", "description", "timeout",
        "retry_count",  "key",        "tag",     "path",     "callback",    "email",
        "content_type", "next"};
    static_assert(COUNT_OF(modules) * COUNT_OF(types) == CLASS_NAME_COUNT);
    static_assert(COUNT_OF(prefixes) * COUNT_OF(stems) == KEY_COUNT);

    static vocabulary names;
    if (names.keys[0].length)
        return &names;
    for (size_t i = 0; i < CLASS_NAME_COUNT; i++)
        join_name(&names.class_names[i], modules[i / COUNT_OF(types)], types[i % COUNT_OF(types)],
                  "");
    for (size_t i = 0; i < KEY_COUNT; i++) {
        const size_t form = i / COUNT_OF(stems);
        join_name(&names.keys[i], prefixes[form], stems[i % COUNT_OF(stems)], suffixes[form]);
    }
    return &names;
}

void choose_keys(rng *random, const identifier **keys, size_t count) {
    bool is_chosen[KEY_COUNT] = {};
    for (size_t i = 0; i < count;) {
        const size_t index = choose_skewed(random, KEY_COUNT);
        if (!is_chosen[index])
            keys[i++] = &get_vocabulary()->keys[index];
        is_chosen[index] = true;
    }
}
