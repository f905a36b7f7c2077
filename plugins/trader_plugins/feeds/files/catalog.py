"""Which price file holds which symbol, going by the files' names."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from trader_core import InputError
from trader_plugins.feeds.files.names import candidates, obvious_symbol, spelling
from trader_plugins.feeds.files.problems import MAX_PLACES, setting


def name_the_file(symbol: str = "SYMBOL") -> str:
    return setting(f'symbol_files = {{ "{symbol}" = "PATH" }}')


def price_files(folder: Path, others: Collection[Path]) -> list[Path]:
    """Return a folder's CSV files or, failing those, its .txt files.

    `others` are known to be not ours.
    """
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}.") from None
    for suffixes in ((".csv", ".tsv"), (".txt",)):
        if found := [path for path in paths if path.suffix.lower() in suffixes]:
            return [path for path in found if path not in others]
    raise InputError(f"{folder} has no CSV files. Save each symbol's prices there, like AAPL.csv.")


class Catalog:
    def __init__(self, paths: Iterable[Path]) -> None:
        self._obvious = {path: obvious_symbol(path.stem) for path in paths}
        self._by_name: defaultdict[str, list[Path]] = defaultdict(list)
        self._by_symbol: defaultdict[str, list[Path]] = defaultdict(list)
        self._by_word: defaultdict[str, list[Path]] = defaultdict(list)
        for path, symbol in self._obvious.items():
            self._by_name[spelling(path.stem)].append(path)
            if symbol:
                self._by_symbol[spelling(symbol)].append(path)
            for word in set(map(spelling, candidates(path.stem))):
                self._by_word[word].append(path)

    def known_symbols(self) -> set[str]:
        return set(filter(None, self._obvious.values()))

    def symbols(self) -> set[str]:
        """Return the symbol of every file."""
        if unclear := [str(path) for path, symbol in self._obvious.items() if not symbol]:
            raise InputError(
                f"The name does not say which symbol is in {', '.join(unclear[:MAX_PLACES])}. "
                f"Rename it like AAPL.csv, list the symbols under [universe], or {name_the_file()}."
            )
        return self.known_symbols()

    def find(self, symbol: str) -> Path | None:
        key = spelling(symbol)
        paths = self._by_name.get(key) or self._by_symbol.get(key) or self._by_word.get(key, [])
        if len(paths) > 1:
            raise InputError(
                f"{symbol} could be in {' or '.join(map(str, paths[:MAX_PLACES]))}. "
                f"Name the right one {symbol}.csv, or {name_the_file(symbol)}."
            )
        return paths[0] if paths else None
