/* keepwarm ca trust: changes the system's trust store, through the distribution's own tool. */
#pragma once

#include "base/problem.h"

/* Adds or removes the root that `file` holds, and says so. Doing either twice is harmless. */
bool ca_trust(const char *file, bool remove, struct problem *);
