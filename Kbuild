# SPDX-License-Identifier: GPL-2.0-only OR MIT

# The modules to build. Name fewer on the command line to save time.
IBRS_MODULES ?= mlx5_rs ipoib_rs pvrdma_rs

ccflags-y := -I$(src)/include

ibrs_version := $(or $(shell IBRS_VERSION='$(IBRS_VERSION)' $(src)/tools/install/version),$(error no version))

# An older series has a crate that stands in for `kernel`, with its shims and an edit of the bindings.
series := linux_$(VERSION)_$(PATCHLEVEL)
compat := $(if $(wildcard $(src)/rust/bindings/compat/$(series).rs),compat)
compat_files := rust/bindings/compat/$(series)
compat_edit := $(if $(compat),sed -f $(src)/$(compat_files).sed,cat)

# The kernel keeps each symbol of a loaded module, and rustc leaves a label in every function.
ldflags-y := --discard-locals

# Cargo builds `connectx` too, so it says `no_std` itself, as Kbuild does for every crate.
allow_second_no_std := -Aunused_attributes -Aclippy::duplicated_attributes

# Compiles a function only in the crate that calls it. A module cannot be linked with garbage
# collection, and each function that it carries also costs two symbols with long names.
compile_on_use := -Zcross-crate-inline-threshold=always

# Those names are a third shorter without the type arguments that the kernel's mangling spells out.
short_symbols := -Csymbol-mangling-version=legacy

# One crate.
# $(1) output folder, $(2) crate, $(3) root file, $(4) crates that it uses, $(5) more flags
crate_dir = $(if $(filter sys abi,$(2)),bindings,$(1))
define crate
RUSTFLAGS_$(1)/$(2).o := --crate-name $(2) --emit=metadata=$(obj)/$(1)/lib$(2).rmeta \
	-L $(obj)/$(1) -L $(obj)/bindings $(5) \
	$(addprefix --extern ,$(patsubst compat,kernel=$(obj)/$(1)/libcompat.rmeta,$(4))) \
	$(if $(4)$(5),$(compile_on_use) $(short_symbols))
targets += $(1)/$(2).o
$(obj)/$(1)/$(2).o: $(src)/$(3) $(foreach c,$(4),$(obj)/$(call crate_dir,$(1),$(c))/$(c).o) FORCE
	+$$(call if_changed_rule,rustc_o_rs)
endef

# One file of C shims, whose prototypes bindgen reads from the definitions.
# Kbuild finds KBUILD_MODNAME from the stem of the rule. A shim is not worth tracing, and ftrace
# would search all of the module's symbols for each one at load.
# $(1) output folder, $(2) name, $(3) the file, if it is not named so
define shims
CFLAGS_$(1)/$(2)_shims.o := -Wno-missing-prototypes -Wno-missing-declarations
CFLAGS_REMOVE_$(1)/$(2)_shims.o := $(CC_FLAGS_FTRACE)
$(obj)/$(1)/$(2)_shims.o: $(obj)/%.o: $(src)/$(or $(3),rust/bindings/$(2).c) FORCE
	$$(call if_changed_rule,cc_o_c)
endef

# What a module can be. It may have any of these features together. Each names the features that it
# needs, and the crates and shims that it adds. The crates of rust/ get each feature as a `cfg`.
pci-shims := pci

provider-needs := pci
provider-shims := rdma

netdev-crates := netdev
netdev-shims := netdev

consumer-needs := netdev
consumer-shims := consumer

rdma_netdev-needs := pci provider netdev

mlx5-needs := pci
mlx5-crates := connectx mlx5_trace
mlx5-shims := mlx5_trace

mlx5_rs-features := provider mlx5 netdev rdma_netdev
ipoib_rs-features := consumer netdev
pvrdma_rs-features := provider

# $(1) module, $(2) `crates` or `shims`
features = $(sort $($(1)-features) $(foreach f,$($(1)-features),$($(f)-needs)))
parts = $(foreach f,$(call features,$(1)),$($(f)-$(2)))
cfgs = $(addprefix --cfg=,$(call features,$(1)))

# One module. Kbuild cannot put an object in two modules, so each compiles the shared crates for
# itself. `sys` and `abi` hold no code, so they are compiled once and never linked.
# $(1) module, $(2) its folder in drivers/, $(3) its features' crates, $(4) their shims
define module_rules
obj-$(if $(filter $(1),$(IBRS_MODULES)),m) += $(1).o
$(1)-y := $(patsubst %,$(2)/%.o,$(1) io rdma $(3) $(compat)) \
	$(patsubst %,$(2)/%_shims.o,io version $(4) $(compat))
$(call crate,$(2),$(1),drivers/$(2)/main.rs,abi io rdma $(3) $(compat))
$(call crate,$(2),io,rust/io/lib.rs,sys $(compat),$(call cfgs,$(1)))
$(call crate,$(2),rdma,rust/rdma/lib.rs,sys io $(filter netdev,$(3)) $(compat),$(call cfgs,$(1)))
$(call crate,$(2),netdev,rust/netdev/lib.rs,sys io $(compat),$(call cfgs,$(1)))
$(call crate,$(2),connectx,rust/connectx/src/lib.rs,,$(allow_second_no_std))
$(call crate,$(2),mlx5_trace,rust/mlx5_trace/lib.rs,sys io $(compat))
$(call crate,$(2),compat,$(compat_files).rs,sys)
$(call shims,$(2),compat,$(compat_files).c)
$(foreach s,io version $(4),$(eval $(call shims,$(2),$(s))))
CFLAGS_$(2)/version_shims.o := -DIBRS_VERSION='"$(ibrs_version)"'
endef
rust_module = $(call module_rules,$(1),$(2),$(call parts,$(1),crates),$(call parts,$(1),shims))

$(eval $(call rust_module,mlx5_rs,hca))
$(eval $(call rust_module,ipoib_rs,ipoib))
$(eval $(call rust_module,pvrdma_rs,pvrdma))

export IBRS_BINDINGS := $(abspath $(obj))/bindings/generated.rs
$(eval $(call crate,bindings,sys,rust/bindings/lib.rs))
$(obj)/bindings/sys.o: $(obj)/bindings/generated.rs

export IBRS_ABI := $(abspath $(obj))/bindings/abi_generated.rs
$(eval $(call crate,bindings,abi,rust/abi/lib.rs))
$(obj)/bindings/abi.o: $(obj)/bindings/abi_generated.rs

# The kernel's own run of bindgen recorded the C flags that libclang accepts.
kernel_bindings := $(objtree)/rust/bindings/bindings_generated.rs
bindgen_cflags = $(patsubst -I./%,-I$(objtree)/%,$(shell \
	sed -n '1s/.* -- -Wp[^ ]* \([^;]*\);.*/\1/p' $(dir $(kernel_bindings)).bindings_generated.rs.cmd))
bindgen_flags = $(shell grep -Ev '^$(pound)|^$$|--with-' $(srctree)/rust/bindgen_parameters)
bindgen_style := --rust-target 1.85 --use-core --ctypes-prefix ffi --no-layout-tests \
	--no-debug '.*' --formatter prettyplease

quiet_cmd_bindgen = BINDGEN $@
      cmd_bindgen = \
	$(BINDGEN) $< $(bindgen_flags) $(bindgen_style) --with-derive-default \
		-o $@.all -- -Wp,-MMD,$(depfile) $(bindgen_cflags) $(ccflags-y) \
		-Wno-missing-prototypes $(if $(compat),-DIBRS_COMPAT='"compat/$(series).c"'); \
	$(compat_edit) $(kernel_bindings) | $(AWK) -f $(src)/rust/bindings/subtract.awk - $@.all | \
		$(compat_edit) >$@

targets += bindings/generated.rs
clean-files += bindings/generated.rs.all
$(obj)/bindings/generated.rs: $(src)/rust/bindings/all.h $(src)/rust/bindings/subtract.awk FORCE
	$(call if_changed_dep,bindgen)

quiet_cmd_bindgen_abi = BINDGEN $@
      cmd_bindgen_abi = \
	$(BINDGEN) $< $(shell grep -v '^$(pound)' $(src)/rust/abi/bindgen_parameters) \
		$(bindgen_style) --with-derive-default --no-doc-comments \
		-o $@.all -- -Wp,-MMD,$(depfile) $(bindgen_cflags); \
	$(compat_edit) $@.all >$@

targets += bindings/abi_generated.rs
clean-files += bindings/abi_generated.rs.all
$(obj)/bindings/abi_generated.rs: $(src)/rust/abi/abi.h FORCE
	$(call if_changed_dep,bindgen_abi)

$(addprefix $(obj)/bindings/,generated.rs abi_generated.rs): $(wildcard $(src)/$(compat_files).sed)
