"""The command `tries`."""

from trader_core.api.errors import InputError
from trader_core.cli.app import App, command
from trader_core.cli.options import by_book

_MOST_LISTED = 200


@command("trader tries\ntrader tries --book reader --json")
@by_book
def tries(app: App, books: tuple[str, ...]) -> None:
    """List each setup that was tried on past days in this folder.

    Backtests, sweeps, replays and `run --as-of` add to it, whichever journal they write to. Each
    try widens the intervals of later ones on the same days.
    """
    from trader_core.config.build import tries_file_in
    from trader_core.report.tries import tries_report, tries_table

    if app.journal_option:
        raise InputError("Tries are kept beside the config, for all journals. Leave --journal out.")
    folder = app.config.folder if app.has_config else app.config_path.parent
    records = tries_report(tries_file_in(folder))
    if books:
        records = [record for record in records if record["book"] in books]
    if app.json:
        app.out.json(records)
    elif records:
        app.out.table(tries_table(records[-_MOST_LISTED:]))
        if len(records) > _MOST_LISTED:
            app.out.say(f"These are the latest of {len(records):,}. --json has all.", "dim")
    else:
        app.out.say(
            "Nothing has been tried here yet. A backtest counts once a book gives outlooks on "
            "15 symbols."
        )
