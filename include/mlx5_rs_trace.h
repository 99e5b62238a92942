/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM mlx5_rs

#if !defined(IBRS_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define IBRS_TRACE_H

#include <linux/device.h>
#include <linux/tracepoint.h>

TRACE_EVENT(mlx5_rs_command,
	TP_PROTO(const struct device *dev, u32 slot, u16 opcode),
	TP_ARGS(dev, slot, opcode),
	TP_STRUCT__entry(
		__string(name, dev_name(dev))
		__field(u32, slot)
		__field(u16, opcode)
	),
	TP_fast_assign(
		__assign_str(name);
		__entry->slot = slot;
		__entry->opcode = opcode;
	),
	TP_printk("%s slot=%u opcode=%#x", __get_str(name),
		  __entry->slot, __entry->opcode)
);

TRACE_EVENT(mlx5_rs_reply,
	TP_PROTO(const struct device *dev, u32 slot, u8 status, u32 syndrome),
	TP_ARGS(dev, slot, status, syndrome),
	TP_STRUCT__entry(
		__string(name, dev_name(dev))
		__field(u32, slot)
		__field(u8, status)
		__field(u32, syndrome)
	),
	TP_fast_assign(
		__assign_str(name);
		__entry->slot = slot;
		__entry->status = status;
		__entry->syndrome = syndrome;
	),
	TP_printk("%s slot=%u status=%#x syndrome=%#x", __get_str(name),
		  __entry->slot, __entry->status, __entry->syndrome)
);

TRACE_EVENT(mlx5_rs_event,
	TP_PROTO(const struct device *dev, u32 eq, u8 type, u8 subtype, u32 number),
	TP_ARGS(dev, eq, type, subtype, number),
	TP_STRUCT__entry(
		__string(name, dev_name(dev))
		__field(u32, eq)
		__field(u8, type)
		__field(u8, subtype)
		__field(u32, number)
	),
	TP_fast_assign(
		__assign_str(name);
		__entry->eq = eq;
		__entry->type = type;
		__entry->subtype = subtype;
		__entry->number = number;
	),
	TP_printk("%s eq=%u type=%#x subtype=%#x number=%#x", __get_str(name),
		  __entry->eq, __entry->type, __entry->subtype, __entry->number)
);

#endif

#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE mlx5_rs_trace
#include <trace/define_trace.h>
