# SPDX-License-Identifier: GPL-2.0
"""The benchmark: what is measured, running it, and presenting it."""
