# SPDX-License-Identifier: GPL-2.0
#
# LUSTRE=<built tree>  builds for LNet; the default is the standalone host.
# KO2IBLND_TEST=1      adds the in-kernel tests and the fault hooks.

obj-m := ko2iblnd.o
ko2iblnd-y := rust/ko2iblnd.o rust/bindings/helpers.o rust/bindings/params.o
ko2iblnd-$(CONFIG_TRACEPOINTS) += rust/bindings/trace.o

# The kernel's macros include trace.h again, by its path.
CFLAGS_rust/bindings/trace.o += -I$(src)

ifeq ($(KO2IBLND_TEST),1)
rustflags-y += --cfg ko2iblnd_test
ccflags-y += -DKO2IBLND_TEST
endif

# Rust is the only caller of the helpers, and bindgen reads their definitions.
CFLAGS_REMOVE_rust/bindings/helpers.o = -Wmissing-prototypes -Wmissing-declarations

include $(src)/rust/bindings/Makefile.bindgen
include $(src)/rust/bindings/Makefile.jump_label
-include $(src)/rust/host/lnet/Makefile.lnet

PHONY += usable-kernel
$(addprefix $(obj)/,$(ko2iblnd-y) $(bindings) $(lnet_bindings)): | usable-kernel
usable-kernel:
	$(Q)RUSTC='$(RUSTC)' BINDGEN='$(BINDGEN)' $(src)/scripts/check-kernel $(objtree)

ifdef KO2IBLND_GOAL
include $(src)/scripts/Makefile.develop
endif
