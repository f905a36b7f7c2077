"""What a report says about the symbols that a backtest leaves out."""

from typing import Any

from trader_core.analysis.members import MemberCoverage

_LEAST_SHOWN = 0.001


def members_record(coverage: MemberCoverage | None) -> dict[str, Any] | None:
    """Return the `members` of a report; None if the universe did not go by a list of members."""
    if coverage is None:
        return None
    return {
        "member_days": coverage.member_days,
        "unpriced_days": coverage.unpriced_days,
        "unpriced_share": coverage.unpriced_share,
        "has_leavers": coverage.has_leavers,
        "sentence": members_note(coverage),
    }


def members_note(coverage: MemberCoverage) -> str:
    """Return the sentences that give the share of member-days without prices."""
    share = coverage.unpriced_share
    if share is None:
        return "No symbol was a member on these days."
    shown = f"Under {_LEAST_SHOWN:.1%}" if 0 < share < _LEAST_SHOWN else f"{share:.1%}"
    note = (
        f"{shown} of member-days had no prices "
        f"({coverage.unpriced_days:,} of {coverage.member_days:,})."
    )
    if share:
        note += " The figures leave those out, which flatters them if those companies did badly."
    if coverage.is_narrowed:
        note += " Only the members among `symbols` count, so the figures also rest on that choice."
    return note
