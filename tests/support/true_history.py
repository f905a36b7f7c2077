"""Made-up histories with all that markets do, and a plain ledger that knows the truth about them.

Nothing here uses trader's own arithmetic.
"""

import math
import random
from dataclasses import dataclass, field

DAYS = 36
CASH, SLOTS, STOP = 100_000, 4, 0.88


@dataclass
class Company:
    bars: dict = field(default_factory=dict)
    """`{row: (open, high, low, close, volume)}`, as traded."""
    splits: dict = field(default_factory=dict)
    dividends: dict = field(default_factory=dict)
    end: tuple | None = None
    """The row, the cash, the new symbol and its shares."""
    spin_off: tuple | None = None
    """The row, the new symbol and its shares."""
    halted: set = field(default_factory=set)
    locked: dict = field(default_factory=dict)
    crashes: set = field(default_factory=set)


def true_history(seed):
    rng, companies = random.Random(seed), {}
    for symbol in ("AAA", "BBB", "CCC"):
        _add(companies, rng, symbol, 0, rng.uniform(40, 200), rng.random())
    companies["ZZZ"] = Company(dict.fromkeys(range(DAYS), (50, 51, 49, 50, 1e6)))
    return companies


def _add(companies, rng, symbol, first, price, fate=1.0):
    company = companies[symbol] = Company()
    turn = rng.randrange(4, 15) if fate < 0.6 else None
    busy_until = first
    for row in range(first, DAYS):
        if row == turn and fate < 0.45:
            kind = int(fate / 0.09)
            cash, shares = [(0, 1), (price * 1.2, 0), (price * 0.3, 0.5), (0, 2), (None, 0)][kind]
            if cash is not None:
                company.end = row, round(cash, 2), f"{symbol}N" if shares else None, shares
            if shares:
                _add(companies, rng, f"{symbol}N", row, (price - cash) / shares)
            return
        if row in company.halted:
            company.bars[row] = (price, price, price, price, 0)
            continue
        luck, volume = rng.random() if row > busy_until else 1, rng.choice([1e6] * 9 + [400])
        before, price = price, price * rng.gauss(1, 0.004)
        if row == turn:
            company.spin_off, price = (row, f"{symbol}S", 0.5), price * 0.8
            _add(companies, rng, f"{symbol}S", row, before * 0.4)
        elif luck < 0.04:
            company.splits[row] = ratio = rng.choice([2, 1.5, 0.25, 1.05])
            price /= ratio
        elif luck < 0.1:
            company.dividends[row] = round(before * rng.choice([0.004, 0.02, 0.15]), 2)
            price -= company.dividends[row]
        elif luck < 0.12:
            company.crashes.add(row)
            price *= rng.choice([0.37, 0.43, 2.4])
        elif luck < 0.14 and row + 4 not in range(turn or 0, (turn or 0) + 5):
            company.halted |= {row + 1, row + 2, row + 3}
            busy_until = row + 4
        elif luck < 0.17:
            company.locked[row] = side = rng.choice([1, -1])
            price = round(before * (1 + side / 10), 2)
            company.bars[row] = (price, price, price, price, volume)
            continue
        opened, price = round(price, 2), round(price * rng.gauss(1, 0.02), 2)
        high, low = round(max(opened, price) * 1.01, 2), round(min(opened, price) * 0.99, 2)
        company.bars[row] = (opened, high, low, price, volume)


def true_equity(companies, universe, plan):
    """Trade the plan by the rules in docs/trading.md, and return the last close's equity."""
    cash, shares, stops, last, priced, buys, sells = CASH, {}, {}, {}, {}, {}, {}
    for row in range(DAYS):
        for symbol, company in companies.items():
            ratio, dividend = company.splits.get(row, 1), company.dividends.get(row, 0)
            if row not in company.bars and not (company.end and company.end[0] == row):
                continue
            before = company.bars.get(row - 1, [1] * 4)[3]
            factor = 1 / ratio - dividend / before
            if company.spin_off and company.spin_off[0] == row:
                factor = min(company.bars[row][0] / before, 1)
            if symbol in buys:
                buys[symbol] = (
                    int(buys[symbol][0] * ratio),
                    buys[symbol][1] * factor,
                    *buys[symbol][2:],
                )
            if symbol in sells:
                sells[symbol] *= ratio
            if symbol in shares and priced[symbol] < row and row - 1 in company.bars:
                shares[symbol] *= ratio
                cash += round(shares[symbol] * dividend, 2)
                stops[symbol] *= factor
                if company.spin_off and company.spin_off[0] == row:
                    _, new, each = company.spin_off
                    opened = companies[new].bars[row][0]
                    shares[new], priced[new] = shares[symbol] * each, row - 1
                    stops[new] = opened * stops[symbol] / (before * factor)
            if company.end and company.end[0] == row:
                _, paid, new, each = company.end
                buys.pop(symbol, None)
                if held := shares.pop(symbol, 0):
                    cash += round(held * paid, 2)
                    if new:
                        shares[new], priced[new] = held * each, row - 1
                        stops[new] = stops[symbol] * (before - paid) / each / before
                        sells |= {new: sells[symbol] * each} if symbol in sells else {}
                sells.pop(symbol, None)

        bars = {s: c.bars[row] for s, c in companies.items() if row in c.bars}
        room = {s: 0 if row in companies[s].halted else bar[4] // 4 for s, bar in bars.items()}
        sale_room = {s: 0 if companies[s].locked.get(row) == -1 else n for s, n in room.items()}

        def sell(symbol, price, sale_room=sale_room, sells=sells):
            sold = min(sells[symbol], shares[symbol], sale_room[symbol])
            for amounts in (sells, shares, sale_room):
                amounts[symbol] -= sold
            if shares[symbol] < 1e-7:
                del shares[symbol], sells[symbol]
            return sold * price

        cash += sum(sell(symbol, bars[symbol][0]) for symbol in list(sells) if symbol in bars)
        for symbol, (wanted, stop, since) in list(buys.items()):
            if symbol in bars and companies[symbol].crashes & set(range(row - 4, row + 1)):
                del buys[symbol]
            elif room.get(symbol) and companies[symbol].locked.get(row) != 1:
                del buys[symbol]
                if bought := min(wanted, room[symbol], cash // bars[symbol][0]):
                    shares[symbol], stops[symbol] = bought, stop
                    cash -= bought * bars[symbol][0]
            elif row - since > 10:
                del buys[symbol]
        for symbol in list(shares):
            if symbol in bars:
                opened, _, low, last[symbol], _ = bars[symbol]
                priced[symbol] = row
                if low <= stops[symbol] and row not in companies[symbol].halted:
                    sells[symbol] = shares[symbol]
                    cash += sell(symbol, min(opened, stops[symbol]))
            elif row - priced[symbol] >= 20:
                cash += shares.pop(symbol) * last[symbol]
                sells.pop(symbol, None)

        equity = cash + sum(held * last[symbol] for symbol, held in shares.items())
        sells |= {
            s: shares[s]
            for s in bars
            if s in shares and s not in sells and plan.get((row, s)) == "sell"
        }
        for symbol in sorted(set(universe) & bars.keys() - shares.keys() - buys.keys()):
            paused = companies[symbol].crashes & set(range(row - 4, row + 1))
            if plan.get((row, symbol)) == "buy" and not paused and len(shares) + len(buys) < SLOTS:
                close = bars[symbol][3]
                free = cash - sum(n * stop / STOP for n, stop, _ in buys.values())
                if (wanted := math.floor(min(equity / SLOTS, free / 1.05) / close)) > 0:
                    buys[symbol] = wanted, close * STOP, row
    return equity


def worth_of_fills(companies, fills):
    """Return what these fills have truly come to. Shares that never existed fetched nothing."""
    cash, shares, heirs = CASH, dict.fromkeys(companies, 0), {}
    for row in range(DAYS):
        eve = dict(shares)
        for symbol, company in companies.items():
            shares[symbol] += eve[symbol] * (company.splits.get(row, 1) - 1)
            cash += eve[symbol] * company.dividends.get(row, 0)
            heirs = [
                company.spin_off and (*company.spin_off, 0),
                company.end and (company.end[0], *company.end[2:], company.end[1]),
            ]
            for at, new, each, paid in filter(None, heirs):
                if at == row:
                    cash += eve[symbol] * paid
                    shares |= {new: eve[symbol] * each} if new else {}
            if company.end and company.end[0] == row:
                shares[symbol] = 0
        for at, symbol, quantity, price in fills:
            if at == row:
                moved = max(quantity, -shares[symbol])
                shares[symbol], cash = shares[symbol] + moved, cash - moved * price
    return cash + sum(n * companies[s].bars[max(companies[s].bars)][3] for s, n in shares.items())
