# SPDX-License-Identifier: GPL-2.0-only OR MIT
# Prints the second file of bindgen output less the types and constants that the first defines,
# so that both crates mean the same type by `device` or `pci_dev`.

# The name that the item starting on this line defines or implements.
function subject(line) {
	sub(/^pub (struct|union|type|const) |^impl(<[^>]*>)? (.* for )?|^for /, "", line)
	sub(/[^A-Za-z0-9_].*/, "", line)
	return line
}

NR == FNR {
	if (/^pub (struct|union|type|const) /) {
		name = subject($0)
		# Anonymous types are numbered afresh in each run.
		if (name !~ /^_bindgen_ty_/)
			shared[name] = 1
	} else if (/^    _unused: /) {
		# Only declared there.
		declared[name] = 1
	}
	next
}

function flush() {
	if (!(name in shared) || (name in declared && item !~ /\n    _unused: /))
		printf "%s", item
	item = name = ""
}

FNR == 1 { name = "" }

/^(#\[|pub |impl|unsafe extern )/ && !in_attributes { flush() }
/^(pub (struct|union|type|const) |impl|for )/ { name = subject($0) }
{ in_attributes = /^#\[/ }

# Inlined, so that the crate has no code of its own.
/^    fn (default|clone|fmt)\(/ && previous !~ /#\[inline/ { item = item "    #[inline]\n" }

{
	item = item $0 "\n"
	previous = $0
}

END { flush() }
