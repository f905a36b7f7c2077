"""The loopback Alpaca with its latest trades, which are at the prices that its account fills at."""

from support.alpaca_server import AlpacaServer
from support.alpaca_wire import at, canonical, stamp


class AlpacaWithTrades(AlpacaServer):
    def __init__(self, **options):
        super().__init__(**options)
        self.latest_trades = {}
        """A time and a price by symbol, in place of the true ones."""

    def answer(self, request):
        if request.path != "/v2/stocks/trades/latest":
            return super().answer(request)
        now, spelt = at(self.account.today, 9, 34), request.query["symbols"]
        trades = {symbol: (now, price) for symbol, price in self.account.prices.items()}
        if not (trade := (trades | self.latest_trades).get(canonical(spelt))):
            return 200, {"trades": {}}
        in_nanoseconds = stamp(trade[0]).replace("Z", ".123456789Z")
        return 200, {"trades": {spelt: {"t": in_nanoseconds, "p": float(trade[1]), "s": 100}}}
