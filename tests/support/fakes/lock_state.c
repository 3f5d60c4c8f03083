#undef NDEBUG
#include "lock_state.h"

#include <assert.h>

static _Thread_local bool holds_lock;

void host_note_lock(bool held) { holds_lock = held; }
bool host_holds_lock(void) { return holds_lock; }
void host_expect_unlocked(void) { assert(!holds_lock); }
