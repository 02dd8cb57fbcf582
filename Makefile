# SPDX-License-Identifier: GPL-2.0
#
# Entry points. The module's own rules are in Kbuild.

RUNNING_KDIR := /lib/modules/$(shell uname -r)/build
KDIR ?= $(wildcard $(RUNNING_KDIR))
LUSTRE_OPTION := $(if $(LUSTRE),--lustre $(abspath $(LUSTRE)))
KERNEL_OPTION := $(if $(KERNEL),--kernel $(KERNEL))
OFED_VARIABLE := $(if $(OFED),OFED=$(if $(filter no,$(OFED)),no,$(abspath $(OFED))))

PREFIX ?= /usr/local
CARGO ?= cargo
CARGO_TARGET_DIR ?= $(CURDIR)/build/cargo
O2IBCTL := $(CARGO_TARGET_DIR)/$(addsuffix /,$(CARGO_BUILD_TARGET))release/o2ibctl

# Objects stay out of the source directory: kbuild would refuse the lab's builds otherwise.
OUTPUT := $(CURDIR)/build/module

# A kernel that Clang built takes only modules that Clang builds.
CLANG_KERNEL = $(shell grep -s '^CONFIG_CC_IS_CLANG=y' $(KDIR)/include/config/auto.conf)
TOOLCHAIN = $(if $(LLVM)$(filter-out default,$(origin CC)),,$(if $(CLANG_KERNEL),LLVM=1))

# $(call kbuild,OUTPUT)
kbuild = crate=$$(scripts/check-kernel $(KDIR)) && \
	echo "ko2iblnd: building with the $$crate kernel crate." >&2 && \
	lustre=$$($(if $(LUSTRE),scripts/lustre-tree $(KDIR) $(abspath $(LUSTRE)) $(1)/lustre)) && \
	MAKE='$(MAKE)' scripts/kbuild $(KDIR) $(1) LUSTRE="$$lustre" $(TOOLCHAIN) \
		$(OFED_VARIABLE)

.PHONY: modules tools install modules_install tools_install uninstall package rpm rustdoc
.PHONY: rust-analyzer clean help lint demo test test-all bench interop acceptance soak
.PHONY: qualify

modules:
ifneq ($(KDIR),)
	+@$(call kbuild,$(OUTPUT)) modules
	cp $(OUTPUT)/ko2iblnd.ko .
else
	@echo "There is no $(RUNNING_KDIR) and no KDIR: building for the lab's kernel."
	module=$$(scripts/lab build --only module $(KERNEL_OPTION) $(LUSTRE_OPTION)) && \
		cp "$$module" .
endif

tools:
	$(CARGO) build --release --locked --manifest-path rust/tools/Cargo.toml --package o2ibctl \
		--target-dir $(CARGO_TARGET_DIR)

# Nothing is installed until everything is built, and nothing is built for the lab's kernel.
install:
	@scripts/check-kernel $(or $(KDIR),$(RUNNING_KDIR)) >/dev/null
	@$(MAKE) --no-print-directory modules tools
	@$(MAKE) --no-print-directory modules_install
	@$(MAKE) --no-print-directory tools_install

modules_install:
	@scripts/install-module install '$(KDIR)' $(OUTPUT)

tools_install:
	@scripts/install-tools install $(PREFIX) $(O2IBCTL)

uninstall:
	@scripts/install-module uninstall '$(KDIR)' $(OUTPUT)
	@scripts/install-tools uninstall $(PREFIX) $(O2IBCTL)

# A kmod is made only for a kernel that is asked for.
KMOD = $(if $(filter-out file,$(origin KDIR)),$(abspath $(KDIR)) $(OFED_VARIABLE) \
	$(foreach name,LUSTRE LUSTRE_MODULES,$(addprefix $(name)=,$(abspath $($(name))))))

package:
	@scripts/package $(KMOD)

rpm:
	@scripts/package-rpm $(KMOD)

# The kernel's rules for these know only its own crate.
rustdoc rust-analyzer: export KERNEL_CRATE := in-tree

ifneq ($(KDIR),)
rustdoc:
	+@$(call kbuild,$(CURDIR)/build/doc) -s KO2IBLND_GOAL=rustdoc modules
	@echo $(CURDIR)/build/doc/html/ko2iblnd/index.html

rust-analyzer:
	+@$(call kbuild,$(CURDIR)/build/doc) -s rust-analyzer
	+@$(call kbuild,$(CURDIR)/build/doc) -s KO2IBLND_GOAL=rust-project modules
	@echo $(CURDIR)/rust-project.json
else
rustdoc rust-analyzer:
	@scripts/lab exec $(LUSTRE_OPTION) make -s $@ $(filter-out LUSTRE=%,$(MAKEOVERRIDES))
endif

clean:
	rm -rf build ko2iblnd.ko rust-project.json

demo:
	@scripts/demo $(KERNEL_OPTION)

lint:
	@scripts/test lint

test:
	@scripts/test

test-all:
	@scripts/test --all

soak:
	@scripts/soak $(or $(MINUTES),30) $(SEED)

bench:
	@scripts/bench $(LUSTRE_OPTION)

interop acceptance:
	$(if $(LUSTRE),,$(error make $@ needs LUSTRE=<a Lustre tree built for one of the lab's kernels>))
	@scripts/test $(LUSTRE_OPTION) --lab='$(KERNEL_OPTION)' $@

qualify:
	$(if $(HOSTS),,$(error make $@ needs HOSTS=<a file that describes two real hosts>))
	@scripts/qualify $(HOSTS)

help:
	@echo 'make [KDIR=DIR] [LUSTRE=DIR]  build ko2iblnd.ko; with LUSTRE, as a driver for LNet'
	@echo '     [OFED=DIR]               for an external RDMA stack, if not Lustre'\''s'
	@echo 'make tools                    build o2ibctl'
	@echo 'make install, make uninstall  both of those; DESTDIR and PREFIX are as usual'
	@echo 'make package [KDIR=DIR]       build Debian packages and RPMs in build/, in the lab'
	@echo "make rpm [KDIR=DIR]           build the RPMs with this machine's tools"
	@echo 'make rustdoc                  document the source in build/doc/html/'
	@echo 'make rust-analyzer            write rust-project.json, for editors'
	@echo 'make demo [KERNEL=fast]       move verified data between two virtual machines'
	@echo 'make lint                     run the formatters and linters'
	@echo 'make test                     run lint, host tests and kselftests'
	@echo 'make test-all                 the same, with the slow checks'
	@echo 'make soak [MINUTES=N] [SEED=N] disturb verified traffic on the debug kernel'
	@echo 'make bench [LUSTRE=DIR]       measure beside perftest, or beside the C driver'
	@echo 'make interop LUSTRE=DIR       test against real Lustre'
	@echo "make acceptance LUSTRE=DIR    run Lustre's own suites over both drivers"
	@echo 'make qualify HOSTS=FILE       test two real hosts, and write build/qualify.md'
	@echo "make clean                    remove what was built, but not the lab's cache"
