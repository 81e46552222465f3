// SPDX-License-Identifier: GPL-2.0
#include <media/videobuf2-v4l2.h>

void *probe = vb2_ops_wait_prepare;
