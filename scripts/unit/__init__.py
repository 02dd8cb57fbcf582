# SPDX-License-Identifier: GPL-2.0
"""Tests of the lab and the test driver that need no virtual machine."""
