/* Every way to write an object or a class under an id, and every way to refer to an id. The writer
 * must have had with_node_class. Add a new call of the library to these lists. */
#ifndef TESTS_ID_USES_H
#define TESTS_ID_USES_H

#include "samples.h"

typedef void id_use_fn(hprof_writer *w, hprof_id id);

typedef enum { DEFINES_OBJECT, DEFINES_NODE, DEFINES_CLASS, DEFINES_RAW_OBJECT } definition_kind;

typedef struct {
    id_use_fn *write;
    const char *call; /* The public call that receives the id. */
    definition_kind kind;
} id_definition;

constexpr size_t ID_DEFINITION_COUNT = 14;
extern const id_definition id_definitions[ID_DEFINITION_COUNT];

/* The id of the object or class that holds the reference, unless that is a root. */
constexpr hprof_id OWNER_ID = 0x5000;

/* A number that some of the owners hold beside the reference. It is no id. */
constexpr int32_t DECOY_NUMBER = 0x9000;

typedef enum { FROM_OBJECT, FROM_CLASS, FROM_ROOT, FROM_RAW_RECORD } reference_kind;

typedef struct {
    id_use_fn *write;
    const char *call; /* The public call that receives the id. */
    reference_kind kind;
    const char *referrer; /* How `check` names the holder of a dangling reference. */
    bool is_32_bit;       /* The caller's memory cannot hold a wider id. */
    bool is_root;         /* The reference keeps its target alive. */
} id_reference;

constexpr size_t ID_REFERENCE_COUNT = 28;
extern const id_reference id_references[ID_REFERENCE_COUNT];

typedef enum { UNCHECKED, WITH_CHECK, WITH_FOLLOW } checking_mode;

/* Opens memory, and writes a list and a string, so that the next call can take its fast path. */
hprof_writer *open_with_objects(void **state, checking_mode mode);

/* The simplest of each, for tests that need only one. */
void define_array(hprof_writer *w, hprof_id id);
void refer_from_struct(hprof_writer *w, hprof_id id);

#endif
