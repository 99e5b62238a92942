// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Random numbers, and wrong ones. */

#include "requests.h"

static _Thread_local uint64_t state;

void seed_thread(uint64_t seed)
{
	state = seed;
}

/* SplitMix64. */
uint64_t random_word(void)
{
	uint64_t word = state += 0x9e3779b97f4a7c15;

	word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
	word = (word ^ word >> 27) * 0x94d049bb133111eb;
	return word ^ word >> 31;
}

static uint64_t wrong_value(uint64_t right, unsigned int bits)
{
	uint64_t power = UINT64_C(1) << below(bits), step = ONE_OF(1, 1, 4, 8, 64, PAGE);

	switch (below(9)) {
	case 0:
		return 0;
	case 1:
		return below(70);
	case 2:
		return power;
	case 3:
		return power + ONE_OF(1, -1);
	case 4:
		/* The top of the range, where a sum overflows. */
		return -step;
	case 5:
		return right + step;
	case 6:
		return right - step;
	case 7:
		return right ^ power;
	default:
		return random_word();
	}
}

void spoil_field(void *bytes, size_t size)
{
	size_t width = ONE_OF(1, 2, 4, 4, 4, 8, 8);
	uint64_t value = 0;

	while (width > size)
		width /= 2;
	if (!width)
		return;
	bytes += below(size / width) * width;
	memcpy(&value, bytes, width);
	value = wrong_value(value, width * 8);
	memcpy(bytes, &value, width);
}
