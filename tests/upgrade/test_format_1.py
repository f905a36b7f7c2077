"""What the release of journal format 1 wrote still reads the same, and still runs."""

from support.floor import faults


def as_in(old, new):
    """`new` without the keys that `old` lacks: a later release may add to a report."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_in(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [as_in(*pair) for pair in zip(old, new, strict=True)]
    return new


def assert_reports_are_as_pinned(released, but=()):
    for command, old in released.reports.items():
        if not command.startswith(but):
            new = released.project.json(*command.split())
            if command == "status":
                new["missed_days"] = [d for d in new["missed_days"] if d <= str(released.day)]
            assert as_in(old, new) == old, command


def test_reports_read_it_without_changing_it(released):
    assert_reports_are_as_pinned(released, but="replay")
    for name, data in released.files.items():
        assert (released.project.folder / name).read_bytes() == data


def test_it_reads_the_same_after_a_command_has_written_to_it(released):
    [replay] = (command for command in released.reports if command.startswith("replay"))
    assert released.project.json(*replay.split())["new_calls"] == 0
    assert_reports_are_as_pinned(released)


def test_it_goes_on_running_with_its_orders_stops_and_verdicts(released, model):
    project, before = released.project, released.reports["compare"]
    sent = len(released.account.orders)
    assert released.run().problems == []
    assert (len(released.account.orders), model.requests) == (sent, [])

    project("resume")
    for _ in range(6):
        released.next_session()
        assert faults(released.run()) == []
        for symbol, shares in released.account.positions.items():
            assert symbol == "ZZZ" or released.account.protected(symbol) == shares
    assert released.account.positions.pop("ZZZ") == 7  # The user's own shares.
    assert len(released.held()) > 1
    released.assert_equal_to_the_broker()

    after = project.json("compare")
    starts = [[(s["book"], s["from"]) for s in report["segments"]] for report in (before, after)]
    assert starts[0] == starts[1]
    assert [book["gap"]["days"] - 6 for book in after["books"][1:]] == [
        book["gap"]["days"] for book in before["books"][1:]
    ]
    assert project.json("verify")["rebuilt"] == released.reports["verify"]["rebuilt"] + 36
