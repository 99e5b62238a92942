// SPDX-License-Identifier: GPL-2.0-only OR MIT

#ifndef __BINDGEN__
#define CREATE_TRACE_POINTS
#endif
#include <mlx5_rs_trace.h>

void rs_trace_command(const struct device *dev, u32 slot, u16 opcode)
{
	trace_mlx5_rs_command(dev, slot, opcode);
}

void rs_trace_reply(const struct device *dev, u32 slot, u8 status, u32 syndrome)
{
	trace_mlx5_rs_reply(dev, slot, status, syndrome);
}

void rs_trace_event(const struct device *dev, u32 eq, u8 type, u8 subtype, u32 number)
{
	trace_mlx5_rs_event(dev, eq, type, subtype, number);
}
