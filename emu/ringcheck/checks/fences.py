"""Data must be fenced before the store that publishes it, or a reader may see it half written."""

from ringcheck.checks.reporter import Breach


def require_fence(
    requirement: str, between: str, data_fence: int | None, fence: int, field: str
) -> None:
    """Both counts are `Machine.fence_count`: at the data's latest store, and at the publication."""
    if data_fence == fence:
        raise Breach(requirement, f"a fence between {between}", "none", field=field)
