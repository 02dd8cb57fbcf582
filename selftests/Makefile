# SPDX-License-Identifier: GPL-2.0
#
# Runs the suites under kselftest's own runner:
#
#	make -C selftests run_tests KSRC=<a kernel's source> [SUITES='verbs:rxe crate']
#
# Each program that the runner sees starts one suite in the lab.

CHECKOUT := $(abspath ..)
OUTPUT ?= $(CHECKOUT)/build/kselftest
SUITES ?= selftests

ifeq ($(wildcard $(KSRC)/tools/testing/selftests/lib.mk),)
$(error KSRC=$(KSRC) is not a kernel's source: it has no tools/testing/selftests/lib.mk)
endif

names := $(filter-out (slow),$(shell $(CHECKOUT)/scripts/test --list $(SUITES)))
ifeq ($(names),)
$(error SUITES=$(SUITES) names no suite)
endif

# A colon cannot be in the name of a target.
TEST_GEN_PROGS := $(subst :,.,$(names))

# The lab has a limit for each suite, and setting it up may take far longer than 45 seconds.
export kselftest_override_timeout := 0

include $(KSRC)/tools/testing/selftests/lib.mk

$(TEST_GEN_PROGS): Makefile
	@mkdir -p $(@D)
	@printf '#!/bin/sh\nexec "%s" %s\n' '$(CHECKOUT)/scripts/test' $(subst .,:,$(@F)) >$@
	@chmod +x $@
