/* What a reader must show for a model, as lines of text for SampleTest.java. */
#ifndef TESTS_FACTS_H
#define TESTS_FACTS_H

#include "support/model/model.h"

/* Prints one fact a line. Its words are separated by tabs: a topic, an id, and what the topic
 * needs. A tab, a line break or a percent sign within a word is written as in a URL. The facts come
 * from the model, except for the topic "oracle", which gives the strict reader's view of the dump.
 */
void print_facts(const model *m, const dump *d);

#endif
