/* Ctrl-C during a dump. Python's handler cannot run during the walk, because it could change the
 * heap. So the dumper catches SIGINT itself, and raises it again when the dump is closed. */
#ifndef HPROF_DUMP_INTERRUPT_H
#define HPROF_DUMP_INTERRUPT_H

#include <signal.h>

extern volatile sig_atomic_t is_interrupted;

/* Catches SIGINT unless the process ignores it. If `descriptor` is not -1, the signal also makes
 * writes to it fail, a blocked one included, so it must be the dumper's own duplicate. */
void begin_catching_interrupt(int descriptor);

/* Restores the program's handler, and raises SIGINT if it was caught. Returns whether it was. */
bool end_catching_interrupt();

#endif
