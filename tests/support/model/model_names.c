/* The names in a model. Many are of a kind that has broken a reader, and each comes with what the
 * header says that the dump shows for it. */
#include "model_parts.h"

#define TIMES_5(text) text text text text text
#define NAME_OF_255 TIMES_5(TIMES_5("0123456789")) "abcde"

/* clang-format off */
#define UNCHANGED(name) {name, name}

static const model_name CLASSES[] = {
    UNCHANGED("model.Plain"),
    UNCHANGED("見本.箱😀"),
    UNCHANGED("Map[K]Entry; (x)"),
    UNCHANGED("byte"),
    {"model/Slashed", "model.Slashed"},
    {"[native code]", "(native code)"},
    {"two\r\nlines", "two\\r\\nlines"},
    {"pair\xED\xA0\xBD\xED\xB8\x80 bad\xFF", "pair😀 bad\uFFFD"},
    {"", "(unnamed)"},
};

static const model_name ARRAY_CLASSES[] = {
    UNCHANGED("model.Class0[]"),
    {"[[Lmodel/Class0;", "model.Class0[][]"},
    {"List[int][]", "List(int)[]"},
    {"a\nb[]", "a\\nb[]"},
    {"a\u2028b\xC2\x85[]", "a\\nb\\n[]"},
};

/* The first two are drawn most often, so that they get more shapes than classes. */
static const model_name NODE_CLASSES[] = {
    UNCHANGED("table"),
    UNCHANGED("model.Class0"),
    UNCHANGED("行"),
    UNCHANGED("int"),
    {"int[]", "int()"},
    {"[x]", "(x)"},
    {"", "(unnamed)"},
    {"java.lang.String", "java.lang.String (node)"},
    {"java/lang/Object", "java.lang.Object (node)"},
    {"android.app.Activity", "android.app.Activity (node)"},
    {"chunk\nname\xFF", "chunk\\nname\uFFFD"},
    {NAME_OF_255 "cut", NAME_OF_255},
};

static const model_name KEYS[] = {
    UNCHANGED("next"), UNCHANGED("name"), UNCHANGED("value"), UNCHANGED("referent"),
    UNCHANGED("x"), UNCHANGED("y"), UNCHANGED("größe"), UNCHANGED(""), UNCHANGED("a.b[0]"),
    UNCHANGED("two\nlines"), UNCHANGED("this$0"), UNCHANGED("a key of more than sixteen bytes"),
    {"\xFF", "\uFFFD"},
    {NAME_OF_255 "cut", NAME_OF_255},
};

static const model_name THREADS[] = {
    UNCHANGED("walker"), UNCHANGED("作業😀"), UNCHANGED("Thread 0xZ\n\nlocals:"), UNCHANGED("")};

/* Each frame is a method, a signature, a file, a class and a line. */
static const hprof_frame FRAMES[] = {
    {"run", "()V", "main.vm", "model.Class0", 12},
    {"走る😀", "(Lvm/Node;)I", "部品.vm", "部品", HPROF_LINE_COMPILED},
    {"luaB_print", "(lua_State *L)", "lbaselib.c", NULL, HPROF_LINE_NATIVE},
    {"main\nchunk", "(\r)", "[string \"a = 1\n\nThread 0xZ\"]", "chunk\nname", 1},
    {"get", "(La;)L", "Map.java", "java.util.HashMap", -9},
    {"clone", "", "", "List[int][]", 0},
    {"length", "", "", "java/lang/String", HPROF_LINE_UNKNOWN},
    {"run", "()V", "main.vm", "model.Class0", 123456},
};

static const hprof_frame FRAMES_SHOWN[COUNT_OF(FRAMES)] = {
    {"run", "()V", "main.vm", "model.Class0", 12},
    {"走る😀", "(Lvm/Node;)I", "部品.vm", "部品", HPROF_LINE_COMPILED},
    {"luaB_print", "(lua_State *L);", "lbaselib.c", "(no class)", HPROF_LINE_NATIVE},
    {"main\\nchunk", "(\\r)", "[string \"a = 1\\n\\nThread 0xZ\"]", "chunk\\nname", 1},
    {"get", "(La;)L;", "Map.java", "java.util.HashMap", HPROF_LINE_UNKNOWN},
    {"clone", "", "", "List(int)[]", 0},
    {"length", "", "", "java.lang.String", HPROF_LINE_UNKNOWN},
    {"run", "()V", "main.vm", "model.Class0", 123456},
};
/* clang-format on */

const model_name *model_draw_node_class(rng *r) {
    return &NODE_CLASSES[random_below(r, random_one_in(r, 2) ? 2 : COUNT_OF(NODE_CLASSES))];
}

const model_name *model_draw_key(rng *r) { return &RANDOM_ITEM(r, KEYS); }

static model_stack draw_stack(rng *r, size_t min_frame_count) {
    const size_t count = min_frame_count + random_below(r, COUNT_OF(FRAMES) - min_frame_count + 1);
    const size_t first = random_below(r, COUNT_OF(FRAMES) - count + 1);
    return (model_stack){
        .frames = FRAMES + first, .shown = FRAMES_SHOWN + first, .frame_count = count};
}

/* The last trace names a thread. It never has that thread's frames, or it would be its stack. */
static void draw_stacks(model *m, rng *r) {
    const size_t first_name = random_below(r, COUNT_OF(THREADS));
    for (size_t i = 0; i < MODEL_THREADS; i++) {
        m->threads[i] = draw_stack(r, i ? 0 : 2);
        m->threads[i].name = THREADS[(first_name + i) % COUNT_OF(THREADS)];
    }
    m->traces[1] = draw_stack(r, 1);
    const model_stack *thread = &RANDOM_ITEM(r, m->threads);
    do
        m->traces[2] = draw_stack(r, 1);
    while (m->traces[2].frames == thread->frames &&
           m->traces[2].frame_count == thread->frame_count);
    m->traces[2].thread = thread;
}

/* Frames and nodes use the first class's name too. */
void model_draw_names(model *m, rng *r) {
    const size_t first = random_below(r, COUNT_OF(CLASSES));
    m->classes[0].name = (model_name)UNCHANGED("model.Class0");
    for (size_t i = 1; i < MODEL_CLASSES; i++)
        m->classes[i].name = CLASSES[(first + i) % COUNT_OF(CLASSES)];
    m->array_class.name = RANDOM_ITEM(r, ARRAY_CLASSES);
    draw_stacks(m, r);
}
