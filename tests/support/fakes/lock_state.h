/* Whether this thread holds the host's lock. This much of host.h builds without POSIX threads. */
#ifndef TESTS_LOCK_STATE_H
#define TESTS_LOCK_STATE_H

#include <stdbool.h>

void host_note_lock(bool held);
bool host_holds_lock(void);

/* Aborts if this thread holds the lock. Call it between calls of the library. */
void host_expect_unlocked(void);

#endif
