"""Explaining one failure."""

from __future__ import annotations

from ringcheck.debug.explain.trials import Effort

THOROUGH = Effort(80, 16, 200, 12_000_000, 14.0)
