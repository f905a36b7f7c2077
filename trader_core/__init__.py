"""The public API for plugins. `trader_core.indicators` and `trader_core.testing` complete it."""

from trader_core.api import fmt
from trader_core.api.actions import CorporateAction
from trader_core.api.allocation import (
    Period,
    PortfolioModelStrategy,
    PortfolioMoment,
    PortfolioStrategy,
)
from trader_core.api.bars import Bars, Basis, History, Series
from trader_core.api.batches import Batch, Batches
from trader_core.api.broker import (
    Account,
    AccountOrder,
    Broker,
    OrderRejected,
    OrderRequest,
    OrderStatus,
    StopAboveMarket,
)
from trader_core.api.chat import Chat
from trader_core.api.cycle import BookSummary, Cycle, ForecastSummary, Problem, Trade
from trader_core.api.decision import Decision, GuardChange, Holding, Limits, Permissions
from trader_core.api.errors import (
    AccessDenied,
    BatchRejected,
    InputError,
    NoCoverage,
    RateLimited,
    ServiceError,
    suggest,
)
from trader_core.api.feed import AsOf, Feed, Headline, Ratings, Story
from trader_core.api.files import read_text, read_utf8
from trader_core.api.forecast import ForecastStrategy
from trader_core.api.guard import Guard
from trader_core.api.hookspecs import hookimpl
from trader_core.api.instructions import InstructionsFile
from trader_core.api.market import Market
from trader_core.api.model import (
    Message,
    Model,
    ModelSettings,
    Price,
    Reply,
    Request,
    Tool,
    ToolCall,
)
from trader_core.api.plugin import API_VERSION, ConfigPath, Settings
from trader_core.api.portfolio import PendingOrder, Portfolio
from trader_core.api.secrets import redact_parts, secret
from trader_core.api.section import (
    Benchmark,
    BookView,
    Context,
    Facts,
    Feeds,
    NewsAnswer,
    PastDecision,
    Section,
)
from trader_core.api.signals import Scores, Signals, SignalsStrategy
from trader_core.api.strategy import ModelStrategy, Moment, Strategy, Study
from trader_core.api.symbols import canonical_symbol
from trader_core.api.tables import Columns
from trader_core.common.deadlines import outside_deadlines, within
from trader_core.common.fair_order import fair_order
from trader_core.common.rate_limit import RateLimit
from trader_core.common.views import select_top
from trader_core.prompt.reply import parse_decision

__all__ = [
    "API_VERSION",
    "AccessDenied",
    "Account",
    "AccountOrder",
    "AsOf",
    "Bars",
    "Basis",
    "Batch",
    "BatchRejected",
    "Batches",
    "Benchmark",
    "BookSummary",
    "BookView",
    "Broker",
    "Chat",
    "Columns",
    "ConfigPath",
    "Context",
    "CorporateAction",
    "Cycle",
    "Decision",
    "Facts",
    "Feed",
    "Feeds",
    "ForecastStrategy",
    "ForecastSummary",
    "Guard",
    "GuardChange",
    "Headline",
    "History",
    "Holding",
    "InputError",
    "InstructionsFile",
    "Limits",
    "Market",
    "Message",
    "Model",
    "ModelSettings",
    "ModelStrategy",
    "Moment",
    "NewsAnswer",
    "NoCoverage",
    "OrderRejected",
    "OrderRequest",
    "OrderStatus",
    "PastDecision",
    "PendingOrder",
    "Period",
    "Permissions",
    "Portfolio",
    "PortfolioModelStrategy",
    "PortfolioMoment",
    "PortfolioStrategy",
    "Price",
    "Problem",
    "RateLimit",
    "RateLimited",
    "Ratings",
    "Reply",
    "Request",
    "Scores",
    "Section",
    "Series",
    "ServiceError",
    "Settings",
    "Signals",
    "SignalsStrategy",
    "StopAboveMarket",
    "Story",
    "Strategy",
    "Study",
    "Tool",
    "ToolCall",
    "Trade",
    "canonical_symbol",
    "fair_order",
    "fmt",
    "hookimpl",
    "outside_deadlines",
    "parse_decision",
    "read_text",
    "read_utf8",
    "redact_parts",
    "secret",
    "select_top",
    "suggest",
    "within",
]
