# SPDX-License-Identifier: GPL-2.0
"""The lab: a toolchain, kernels and virtual machines. See Documentation/lab.md."""
