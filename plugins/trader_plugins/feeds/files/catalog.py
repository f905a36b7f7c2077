"""Which files of a folder are read, and which symbol each holds, going by their names."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from trader_core import InputError, suggest
from trader_plugins.feeds.files.config import KINDS, FilesConfig
from trader_plugins.feeds.files.names import candidates, kind_in_name, obvious_symbol, spelling
from trader_plugins.feeds.files.problems import MAX_PLACES, is_parquet, setting


def name_the_file(symbol: str = "SYMBOL") -> str:
    return setting(f'symbol_files = {{ "{symbol}" = "PATH" }}')


def price_files(config: FilesConfig) -> list[Path]:
    """Return the files in the `bars` folder. Beside CSV files, Parquet only adds new symbols."""
    paths = files_of("bars", config)
    if all(map(is_parquet, paths)):
        return paths
    taken = {None, *(obvious_symbol(path.stem) for path in paths if not is_parquet(path))}

    def adds_a_symbol(path: Path) -> bool:
        return obvious_symbol(path.stem) not in taken and not path.stem.islower()

    return [path for path in paths if not is_parquet(path) or adds_a_symbol(path)]


def files_of(kind: str, config: FilesConfig) -> list[Path]:
    """Return a folder's CSV and Parquet files or, failing those, its .txt files.

    Files that another setting names are left to it. Where several keys name the same folder, the
    files' names must tell their kind.
    """
    folder: Path = getattr(config, kind)
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}.") from None
    others = {getattr(config, key) for key in KINDS if key != kind} | {
        *config.symbol_files.values(),
        *config.tables.values(),
    }
    example = "AAPL.csv" if kind == "bars" else f"AAPL_{kind}.csv"
    if is_shared := folder in others:
        paths = [path for path in paths if kind_in_name(path.stem) == kind]
    tables = [path for path in paths if path.suffix.lower() in (".csv", ".tsv") or is_parquet(path)]
    if found := tables or [path for path in paths if path.suffix.lower() == ".txt"]:
        return [path for path in found if path not in others]
    raise InputError(
        f"{folder} has no CSV or Parquet files{f' named for {kind}' if is_shared else ''}. "
        f"Save one for each symbol there, like {example}."
    )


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
        if unclear := self._unclear():
            raise InputError(
                f"{unclear} "
                f"Rename it like AAPL.csv, list the symbols under [universe], or {name_the_file()}."
            )
        return self.known_symbols()

    def alternatives(self, symbol: str) -> str:
        """Return a sentence or two on what there is, for a symbol that has no file."""
        known = self.known_symbols()
        sentences = known and suggest(symbol, known), self._unclear()
        return " ".join(s for s in sentences if s) or "Other settings name every file there."

    def _unclear(self) -> str:
        paths = [str(path) for path, symbol in self._obvious.items() if not symbol]
        listed = ", ".join(paths[:MAX_PLACES])
        return listed and f"The name does not say which symbol is in {listed}."

    def find(self, symbol: str) -> Path | None:
        key = spelling(symbol)
        paths = self._by_name.get(key) or self._by_symbol.get(key) or self._by_word.get(key, [])
        if len(paths) > 1:
            raise InputError(
                f"{symbol} could be in {' or '.join(map(str, paths[:MAX_PLACES]))}. "
                f"Name the right one {symbol}.csv, or {name_the_file(symbol)}."
            )
        return paths[0] if paths else None
