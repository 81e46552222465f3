// SPDX-License-Identifier: GPL-2.0
#include <linux/mm.h>

long probe(void) { return get_user_pages_remote(NULL, 0, 0, 0, NULL, NULL, NULL); }
