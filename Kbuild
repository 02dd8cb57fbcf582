# SPDX-License-Identifier: GPL-2.0
#
# LUSTRE=<tree>        builds for LNet; the default is the standalone node.
# OFED=<tree>          builds for that RDMA stack; the default is Lustre's, or the kernel's.
# KERNEL_CRATE=<kind>  is in-tree or compat; the default is the kernel's own crate if it will do.
# KO2IBLND_TEST=1      adds the in-kernel tests and the fault hooks, and compiles the examples.

RUSTC ?= rustc
BINDGEN ?= bindgen

kernel_crate := $(shell RUSTC='$(RUSTC)' BINDGEN='$(BINDGEN)' KERNEL_CRATE='$(KERNEL_CRATE)' \
			$(src)/scripts/check-kernel $(objtree) 2>/dev/null)

ko2iblnd-y := rust/bindings/helpers.o rust/bindings/params.o
ko2iblnd-$(CONFIG_TRACEPOINTS) += rust/bindings/trace.o

# The kernel's macros include trace.h again, by its path.
ccflags-y += -I$(src) -DKO2IBLND_KERNEL_CRATE='"$(kernel_crate)"'

ifeq ($(KO2IBLND_TEST),1)
rustflags-y += --cfg ko2iblnd_test
ccflags-y += -DKO2IBLND_TEST
# The KUnit suites need the kernel's own crate, and wrappers that only the standalone build has.
ifeq ($(kernel_crate) $(CONFIG_KUNIT)$(LUSTRE)$(KO2IBLND_LNET_RUST),in-tree y)
rustflags-y += --cfg ko2iblnd_kunit
endif
endif

# Rust is the only caller of the helpers, and bindgen reads their definitions.
$(obj)/%/helpers.o: private ccflags-y += -Wno-missing-prototypes -Wno-missing-declarations

ifeq ($(kernel_crate),compat)
include $(src)/rust/compat/Makefile.compat
else
driver_object := rust/ko2iblnd.o
include $(src)/rust/bindings/Makefile.jump_label
endif

obj-m := ko2iblnd.o
ko2iblnd-y += $(driver_object)

strict_objtool := $(src)/scripts/strict-objtool $(objtree)/tools/objtool/objtool
$(obj)/ko2iblnd.o $(obj)/$(driver_object): private objtool := $(strict_objtool)

include $(src)/rust/bindings/Makefile.probes
include $(src)/rust/bindings/Makefile.bindgen
include $(src)/rust/Makefile.examples
-include $(src)/rust/imitation/Makefile.imitation
-include $(src)/rust/upper/lnet/Makefile.lnet
include $(src)/rust/bindings/Makefile.ofed

# Says why, if no crate was chosen.
PHONY += usable-kernel
$(addprefix $(obj)/,$(ko2iblnd-y) $(bindings) $(lnet_bindings)): | usable-kernel
usable-kernel:
	$(if $(kernel_crate),@:,$(Q)RUSTC='$(RUSTC)' BINDGEN='$(BINDGEN)' \
		KERNEL_CRATE='$(KERNEL_CRATE)' $(src)/scripts/check-kernel $(objtree))

ifdef KO2IBLND_GOAL
include $(src)/scripts/Makefile.develop
endif
