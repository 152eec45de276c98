#pragma once

#include "base/units.h"

/* For a short wait whose end no event tells. An app does not notice a delay of this length. */
#define POLL_INTERVAL (5 * MILLISECOND)
