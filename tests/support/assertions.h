/* Turns on the library's assertions. The compiler includes this file first (-include), so it must
 * include no system header: those have to follow the library's feature macros. */
#ifndef SUPPORT_ASSERTIONS_H
#define SUPPORT_ASSERTIONS_H

#define HPROF_ASSERT(condition)                                                             \
    ((condition) ? (void)0                                                                  \
                 : ((void)fprintf(stderr, "%s:%d: %s: HPROF_ASSERT(%s) failed\n", __FILE__, \
                                  __LINE__, __func__, #condition),                          \
                    abort()))

#endif
