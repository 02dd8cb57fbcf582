# SPDX-License-Identifier: GPL-2.0
#
# Entry points. The module's own rules are in Kbuild.

RUNNING_KDIR := /lib/modules/$(shell uname -r)/build
KDIR ?= $(wildcard $(RUNNING_KDIR))
LUSTRE_OPTION := $(if $(LUSTRE),--lustre $(abspath $(LUSTRE)))

# Objects stay out of the source directory: kbuild would refuse the lab's builds otherwise.
OUTPUT := $(CURDIR)/build/module

.PHONY: modules clean help lint demo test test-all bench interop soak

modules:
ifneq ($(KDIR),)
	$(MAKE) -C $(KDIR) M=$(CURDIR) MO=$(OUTPUT) LUSTRE=$(abspath $(LUSTRE)) modules
	cp $(OUTPUT)/ko2iblnd.ko .
else
	@echo "There is no $(RUNNING_KDIR) and no KDIR: building for the lab's kernel."
	module=$$(scripts/lab build --only module $(LUSTRE_OPTION)) && cp "$$module" .
endif

clean:
	rm -rf build ko2iblnd.ko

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
	@echo 'make demo                     move verified data between two virtual machines'
	@echo 'make lint                     run the formatters and linters'
	@echo 'make test                     run lint, host tests and kselftests'
	@echo 'make test-all                 the same, with the slow checks'
	@echo 'make soak [MINUTES=N] [SEED=N] disturb verified traffic on the debug kernel'
	@echo 'make bench [LUSTRE=DIR]       measure beside perftest, or beside the C driver'
	@echo 'make interop LUSTRE=DIR       test against real Lustre'
	@echo "make clean                    remove what was built, but not the lab's cache"
