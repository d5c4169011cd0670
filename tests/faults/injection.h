/* Fault points inside SQLite, beside those of base/ and storage/.
 * Linking this also makes every sync return at once, since no test here survives a power cut. */
#ifndef TESTS_FAULTS_INJECTION_H
#define TESTS_FAULTS_INJECTION_H

/* Called once, before any store is opened. */
void injection_install(void);

#endif
