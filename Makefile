# SPDX-License-Identifier: GPL-2.0
#
# Entry points. The module's own rules are in Kbuild.

RUNNING_KDIR := /lib/modules/$(shell uname -r)/build
KDIR ?= $(wildcard $(RUNNING_KDIR))
LUSTRE_OPTION := $(if $(LUSTRE),--lustre $(abspath $(LUSTRE)))

PREFIX ?= /usr/local
CARGO ?= cargo
CARGO_TARGET_DIR ?= $(CURDIR)/build/cargo
O2IBCTL := $(CARGO_TARGET_DIR)/release/o2ibctl

# Objects stay out of the source directory: kbuild would refuse the lab's builds otherwise.
OUTPUT := $(CURDIR)/build/module

# A kernel that Clang built takes only modules that Clang builds.
CLANG_KERNEL = $(shell grep -s '^CONFIG_CC_IS_CLANG=y' $(KDIR)/include/config/auto.conf)
TOOLCHAIN = $(if $(LLVM)$(filter-out default,$(origin CC)),,$(if $(CLANG_KERNEL),LLVM=1))
KBUILD = $(MAKE) -C $(KDIR) M=$(CURDIR) LUSTRE=$(abspath $(LUSTRE)) $(TOOLCHAIN)

.PHONY: modules tools install modules_install tools_install uninstall package rustdoc
.PHONY: rust-analyzer clean help lint demo test test-all bench interop soak

modules:
ifneq ($(KDIR),)
	@scripts/check-kernel $(KDIR)
	+$(KBUILD) MO=$(OUTPUT) modules
	cp $(OUTPUT)/ko2iblnd.ko .
else
	@echo "There is no $(RUNNING_KDIR) and no KDIR: building for the lab's kernel."
	module=$$(scripts/lab build --only module $(LUSTRE_OPTION)) && cp "$$module" .
endif

tools:
	$(CARGO) build --release --locked --manifest-path rust/tools/Cargo.toml --package o2ibctl \
		--target-dir $(CARGO_TARGET_DIR)

# Nothing is installed until everything is built, and nothing is built for the lab's kernel.
install:
	@scripts/check-kernel $(or $(KDIR),$(RUNNING_KDIR))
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

package:
	@scripts/package

ifneq ($(KDIR),)
rustdoc:
	@scripts/check-kernel $(KDIR)
	+$(KBUILD) -s MO=$(CURDIR)/build/doc KO2IBLND_GOAL=rustdoc modules
	@echo $(CURDIR)/build/doc/html/ko2iblnd/index.html

rust-analyzer:
	@scripts/check-kernel $(KDIR)
	+$(KBUILD) -s MO=$(CURDIR)/build/doc rust-analyzer
	+$(KBUILD) -s MO=$(CURDIR)/build/doc KO2IBLND_GOAL=rust-project modules
	@echo $(CURDIR)/rust-project.json
else
rustdoc rust-analyzer:
	@scripts/lab exec $(LUSTRE_OPTION) make -s $@ $(filter-out LUSTRE=%,$(MAKEOVERRIDES))
endif

clean:
	rm -rf build ko2iblnd.ko rust-project.json

demo:
	@scripts/demo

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

interop:
	$(if $(LUSTRE),,$(error make interop needs LUSTRE=<a Lustre tree built for the lab's kernel>))
	@scripts/test $(LUSTRE_OPTION) interop

help:
	@echo 'make [KDIR=DIR] [LUSTRE=DIR]  build ko2iblnd.ko; with LUSTRE, as a driver for LNet'
	@echo 'make tools                    build o2ibctl'
	@echo 'make install, make uninstall  both of those; DESTDIR and PREFIX are as usual'
	@echo 'make package                  build Debian packages in build/'
	@echo 'make rustdoc                  document the source in build/doc/html/'
	@echo 'make rust-analyzer            write rust-project.json, for editors'
	@echo 'make demo                     move verified data between two virtual machines'
	@echo 'make lint                     run the formatters and linters'
	@echo 'make test                     run lint, host tests and kselftests'
	@echo 'make test-all                 the same, with the slow checks'
	@echo 'make soak [MINUTES=N] [SEED=N] disturb verified traffic on the debug kernel'
	@echo 'make bench [LUSTRE=DIR]       measure beside perftest, or beside the C driver'
	@echo 'make interop LUSTRE=DIR       test against real Lustre'
	@echo "make clean                    remove what was built, but not the lab's cache"
