"""The prompts of a blind twin, which show a model symbols and a date, and nothing else."""

from collections.abc import Collection
from datetime import UTC, date, datetime, time

from trader_core.api.feed import AsOf
from trader_core.api.forecast import ForecastStrategy
from trader_core.api.model import Model
from trader_core.prompt.groups import groups_of
from trader_core.prompt.sections import assemble_groups
from trader_core.prompt.size import lack_of_room
from trader_core.prompt.template import Prompt, Template

_SYMBOLS_PER_CALL = (50, 20, 10)
_NO_BLOCKS = (
    "This time there are no blocks. Go by whatever you know of each symbol around that date, and "
    "give your best guess even where you are unsure."
)
_LEAD_IN = "These instructions apply too, but for what they say of the answer's format:"


class BlindForecast(ForecastStrategy):
    """Asks for outlooks with a forecast's task and a book's own instructions, and no blocks."""

    name = "forecast.blind"  # No plugin can have this name.
    version = "1"

    class Config(ForecastStrategy.Config):
        added: str

    config: Config

    def instructions(self) -> str:
        """Return the system text: the task, the book's own instructions, and the format."""
        added = self.config.added and f"{_LEAD_IN}\n{self.config.added}"
        return "\n\n".join(filter(None, [self.task, _NO_BLOCKS, added, self.answer_format()]))


def blind_template(added: str, model: Model, group_size: int | None) -> Template:
    """Return the template of a twin whose task has the instructions `added`.

    A call is about as many symbols as the model has room for. A forecast's `group_size` that is
    smaller still is taken to be all that its model can manage.
    """
    fewest = _SYMBOLS_PER_CALL[-1]
    for size in [group_size] if group_size and group_size < fewest else _SYMBOLS_PER_CALL:
        settings = BlindForecast.Config(
            model="", sections=(), added=added, symbols_per_call=size, reasons=False
        )
        template = Template(BlindForecast(settings), [])
        if not lack_of_room(template, model.config, size):
            break
    return template


def blind_prompts(template: Template, day: date, symbols: Collection[str]) -> list[Prompt]:
    """Return a twin's prompts of one day."""
    assert template.group_size
    groups = groups_of(symbols, day, template.group_size)
    as_of = AsOf(day, datetime.combine(day, time.max, UTC), live=False)
    return assemble_groups(template, as_of, {symbol: {} for symbol in symbols}, groups)
