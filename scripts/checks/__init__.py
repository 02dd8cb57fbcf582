# SPDX-License-Identifier: GPL-2.0
"""The test driver: lint, host tests and kselftests, added up in one KTAP stream."""
