-- The current format. A change here needs a step in migrations.py.
-- Days are ISO dates. Money, prices and quantities are decimal text.
-- A checksum covers the other columns of its row.

-- The journal's header, the halt, and the state of a real account, each as JSON.
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL, checksum INTEGER) WITHOUT ROWID;

-- JSON, compressed with zlib and stored once under its SHA-256.
CREATE TABLE texts (
    id INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE,
    body BLOB NOT NULL,
    sample INTEGER REFERENCES texts  -- A string whose UTF-8 is zlib's preset dictionary for body.
);

-- Each blob holds little-endian doubles in the order of symbols, with NaN where there was no bar.
CREATE TABLE days (
    day TEXT PRIMARY KEY,
    symbols INTEGER NOT NULL REFERENCES texts,
    universe INTEGER REFERENCES texts,  -- Null if nothing was decided.
    closes BLOB NOT NULL,  -- As traded.
    growth BLOB NOT NULL,  -- The total return since the last bar, as a factor.
    checksum INTEGER,
    sectors INTEGER REFERENCES texts,  -- Each symbol's sector. Null: as on the day before.
    membership INTEGER REFERENCES texts  -- Null unless the universe went by a list of members.
);

-- As traded, in the order of that day's symbols. A day that format 1 recorded has none.
CREATE TABLE opens (day TEXT PRIMARY KEY, opens BLOB NOT NULL, checksum INTEGER);

-- A symbol's prices in the sessions just before a day, where days lacks them: the skill score's
-- controls look back a year. NaN marks a session without a bar.
CREATE TABLE histories (
    symbol TEXT NOT NULL,
    day TEXT NOT NULL,
    closes BLOB NOT NULL,
    growth BLOB NOT NULL,
    checksum INTEGER,
    opens BLOB,  -- Of the last few of those sessions, to tell if they are stale. Null in format 2.
    PRIMARY KEY (symbol, day)
);

-- What one unit of a currency was in the account's. meta has each foreign symbol's currency.
CREATE TABLE rates (
    currency TEXT NOT NULL,
    day TEXT NOT NULL,
    rate TEXT NOT NULL,
    checksum INTEGER,
    PRIMARY KEY (currency, day)
) WITHOUT ROWID;

-- This table and the next seven hold each book as it stands.
CREATE TABLE books (
    name TEXT PRIMARY KEY,
    config TEXT NOT NULL,  -- A hash of its tables in the config, when it last ran.
    cash TEXT NOT NULL,
    week INTEGER NOT NULL,
    week_trades INTEGER NOT NULL,
    exits TEXT NOT NULL,  -- JSON: the day on which it last left each symbol.
    allocated TEXT,  -- The last day on which a portfolio strategy has decided for it.
    checksum INTEGER,
    deposited TEXT  -- The cash that was moved in since then.
);

CREATE TABLE positions (
    book TEXT NOT NULL,
    symbol TEXT NOT NULL,
    quantity TEXT NOT NULL,
    average_price TEXT NOT NULL,
    stop TEXT,
    opened TEXT,
    decision INTEGER REFERENCES decisions,
    net_cash TEXT NOT NULL,
    price REAL NOT NULL,
    priced_on TEXT NOT NULL,
    checksum INTEGER
);

-- Orders that wait for the next open, in the order in which they fill.
CREATE TABLE orders (
    book TEXT NOT NULL,
    symbol TEXT NOT NULL,
    side TEXT NOT NULL,  -- buy, sell, or queued for a sale that waits behind something
    decision INTEGER NOT NULL REFERENCES decisions,
    day TEXT NOT NULL,
    quantity TEXT NOT NULL,
    close REAL NOT NULL,
    stop TEXT,
    crossed TEXT,  -- The last ex-date that it has been rescaled for.
    weighted INTEGER,
    checksum INTEGER,
    decided REAL,  -- A Unix time; null for the day's close.
    expires REAL  -- The Unix time of a halt that came after its first open.
);

CREATE TABLE freezes (book TEXT NOT NULL, symbol TEXT NOT NULL, reason TEXT NOT NULL, checksum INTEGER);

-- The share of equity that a book means to hold, until that is met or replaced.
CREATE TABLE targets (
    book TEXT NOT NULL,
    symbol TEXT NOT NULL,
    action TEXT NOT NULL,
    weight_pct REAL NOT NULL,
    decision INTEGER NOT NULL REFERENCES decisions,
    stop REAL,
    shares TEXT,
    checksum INTEGER
);

-- Stops that were raised while their market may have been open, and hold from its next open.
CREATE TABLE raised_stops (
    book TEXT NOT NULL,
    symbol TEXT NOT NULL,
    day TEXT NOT NULL,
    decided REAL,
    earlier REAL NOT NULL,  -- The stop until then, as a fraction of the raised one.
    checksum INTEGER
);

-- Positions that were closed for lack of prices, and come back if they trade again.
CREATE TABLE write_offs (
    book TEXT NOT NULL,
    symbol TEXT NOT NULL,
    day TEXT NOT NULL,
    proceeds TEXT NOT NULL,
    quantity TEXT NOT NULL,
    average_price TEXT NOT NULL,
    stop TEXT,
    opened TEXT,
    decision INTEGER REFERENCES decisions,
    net_cash TEXT NOT NULL,
    price REAL NOT NULL,
    priced_on TEXT NOT NULL,
    checksum INTEGER
);

-- Deposits and withdrawals at a close that the book has yet to reach.
CREATE TABLE transfers (book TEXT NOT NULL, day TEXT NOT NULL, amount TEXT NOT NULL, checksum INTEGER);

-- From this day's decisions on, the book ran with this setup.
CREATE TABLE segments (
    book TEXT NOT NULL,
    day TEXT NOT NULL,
    setup TEXT NOT NULL,
    checksum INTEGER,
    PRIMARY KEY (book, day)
) WITHOUT ROWID;

-- From this day's decisions on, the code of the book's strategy had this fingerprint.
CREATE TABLE code (book TEXT NOT NULL, day TEXT NOT NULL, version TEXT NOT NULL, fingerprint TEXT NOT NULL);

CREATE TABLE marks (
    book TEXT NOT NULL,
    day TEXT NOT NULL,
    cash TEXT NOT NULL,
    equity TEXT NOT NULL,
    stale INTEGER NOT NULL,
    transfer TEXT NOT NULL,  -- Value that was moved in that day, and is no part of the return.
    checksum INTEGER,
    PRIMARY KEY (book, day)
) WITHOUT ROWID;

CREATE TABLE decisions (
    id INTEGER PRIMARY KEY,
    book TEXT NOT NULL,
    day TEXT NOT NULL,
    symbol TEXT NOT NULL,
    action TEXT NOT NULL,
    reason TEXT NOT NULL,
    confidence REAL,
    priority REAL,
    size_pct REAL,
    fault TEXT,
    outcome TEXT NOT NULL,  -- What became of a pending order is in events.
    detail TEXT,
    close REAL,
    quantity TEXT,
    stop TEXT,
    readings TEXT,
    call INTEGER REFERENCES calls,
    retried INTEGER NOT NULL DEFAULT 0,
    outlook REAL,
    weight_pct REAL,  -- As it was asked for, before any cap.
    guard TEXT,  -- The guard whose decision it is; null for the strategy's.
    decided REAL  -- A Unix time; null for the day's close.
);
CREATE INDEX decisions_by_day ON decisions (day, book);
CREATE INDEX decisions_thwarted ON decisions (book, outcome, day)
    WHERE outcome IN ('blocked', 'outranked', 'faulted') AND NOT retried;
CREATE INDEX decisions_of_models ON decisions (book, symbol) WHERE call IS NOT NULL;

-- What the guards did to a decision, in order.
CREATE TABLE guard_changes (
    decision INTEGER NOT NULL REFERENCES decisions,
    guard TEXT NOT NULL,
    change TEXT NOT NULL,
    reason TEXT NOT NULL,
    value REAL  -- The new size_pct, or the new stop.
);
CREATE INDEX guard_changes_by_decision ON guard_changes (decision);

-- A book's outlooks of one day, from its decisions and its study, packed like the blobs in days.
CREATE TABLE outlooks (
    book TEXT NOT NULL,
    day TEXT NOT NULL,
    symbols BLOB NOT NULL REFERENCES texts (digest),  -- Unlike an id, it holds in any journal.
    outlooks BLOB NOT NULL,
    checksum INTEGER,
    PRIMARY KEY (book, day)
);

-- What had been tried in the folder before the book's segment of past days that begins on this day.
CREATE TABLE tries (
    book TEXT NOT NULL,
    day TEXT NOT NULL,
    among INTEGER NOT NULL,  -- The most tests that its setup had been judged among.
    looks TEXT NOT NULL,  -- JSON: the number of new setups in each earlier look at its days.
    checksum INTEGER,
    PRIMARY KEY (book, day)
) WITHOUT ROWID;

-- What the blind twins of the models behind a book found in a backtest. calls has their replies.
CREATE TABLE memory_tests (
    book TEXT PRIMARY KEY,
    last TEXT NOT NULL,
    remembered_to TEXT,
    failure TEXT,  -- Why a twin gave no result.
    trace REAL,  -- A twin's score on the other days, if that hints at a faint memory.
    checksum INTEGER
) WITHOUT ROWID;

-- A book's cash and positions are the sums of cash and shares.
CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    book TEXT NOT NULL,
    day TEXT NOT NULL,
    kind TEXT NOT NULL,
    symbol TEXT,
    shares TEXT NOT NULL,
    cash TEXT NOT NULL,
    price TEXT,
    fee TEXT,
    market_price TEXT,
    gain TEXT,
    decision INTEGER REFERENCES decisions,
    stop TEXT,  -- The stop of the position that it closed.
    transfer TEXT,  -- Its part of the day's transfer in marks, unless that is all of its cash.
    cause TEXT,  -- For a listed corporate action, "action:" and the company's symbol.
    rate TEXT,  -- Where price is in another currency than cash and fee.
    ordinal INTEGER  -- Its day once more, so that a flipped bit there shows. Null in format 1.
);
CREATE INDEX events_by_decision ON events (decision);

-- Each change of live, by its first event. follows is the account's last event before it, which is
-- another book's, and null if only cash was handed over.
CREATE TABLE handovers (
    event INTEGER PRIMARY KEY REFERENCES events,
    follows INTEGER REFERENCES events,
    checksum INTEGER
);

-- Events that were booked after a handover, for a day before it.
CREATE TABLE late_events (
    event INTEGER PRIMARY KEY REFERENCES events,
    ended_by INTEGER REFERENCES handovers,  -- Set if it is of what that handover wrote off.
    day TEXT,  -- With kind and cause: what an event that is stored as a handover really was.
    kind TEXT,
    cause TEXT,
    checksum INTEGER
);

-- A row is written before its call is made. With neither reply nor fault, it was interrupted.
CREATE TABLE calls (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL,  -- A book never asks a question again whose key has a reply.
    purpose TEXT NOT NULL,  -- run, backtest or replay
    book TEXT NOT NULL,
    day TEXT NOT NULL,
    subjects TEXT NOT NULL,  -- The symbols that it is about, with spaces.
    prompt_hash TEXT NOT NULL,
    template_id TEXT NOT NULL,
    template INTEGER NOT NULL REFERENCES texts,
    system INTEGER NOT NULL REFERENCES texts,
    user_and_inputs INTEGER NOT NULL REFERENCES texts,
    model INTEGER NOT NULL REFERENCES texts,
    reply TEXT,
    stop_reason TEXT,
    reply_check INTEGER,  -- CRC-32 of those two, and of any tool_use.
    fault TEXT,
    error TEXT,
    input_tokens INTEGER,
    output_tokens INTEGER,
    cost TEXT,
    seconds REAL,
    schema INTEGER REFERENCES texts,
    reused INTEGER NOT NULL DEFAULT 0,  -- The reply is from 1: the reply store, 2: an earlier row.
    missing TEXT,  -- The sections that were not available, with spaces. Null in format 1.
    state TEXT NOT NULL DEFAULT 'answered',  -- Or submitted or failed.
    cached_tokens INTEGER,  -- The part of input_tokens that was read from the provider's cache,
    cache_write_tokens INTEGER,  -- and the part that was written to it.
    batch TEXT,  -- The provider's id of the batch that its reply came in.
    -- An agent's conversation has a row that is never sent: the decision's prompt, the reply that
    -- the agent returned, and the sums of its calls. Each of those has that row as its parent.
    is_conversation INTEGER NOT NULL DEFAULT 0,
    parent INTEGER REFERENCES calls,
    tool_use TEXT,  -- JSON: the tools that the reply asks for, and the turn in its provider's form.
    states TEXT  -- JSON: on which subjects each section had something to show. Null before format 3.
);
CREATE INDEX calls_by_key ON calls (key);
CREATE INDEX calls_by_day ON calls (day);
CREATE INDEX calls_unanswered ON calls (id) WHERE state = 'submitted';
CREATE INDEX calls_by_parent ON calls (parent) WHERE parent NOTNULL;

-- What a tool gave in an agent's conversation. A row is committed before its result is used.
CREATE TABLE tool_results (
    id INTEGER PRIMARY KEY,
    parent INTEGER NOT NULL REFERENCES calls,
    result INTEGER NOT NULL REFERENCES texts
);
CREATE INDEX tool_results_by_parent ON tool_results (parent);

CREATE TABLE wordings (stamp TEXT PRIMARY KEY, fingerprint TEXT NOT NULL) WITHOUT ROWID;

-- Orders at a real broker. A row is committed before its order is sent.
CREATE TABLE broker_orders (
    client_id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    symbol TEXT NOT NULL,
    day TEXT NOT NULL,
    quantity TEXT NOT NULL,
    stop TEXT,
    decision INTEGER REFERENCES decisions,
    parent TEXT,
    order_id TEXT,
    open INTEGER NOT NULL,
    filled TEXT NOT NULL,
    notional TEXT NOT NULL,
    fees TEXT NOT NULL,
    expires TEXT,
    cancelling INTEGER,  -- Set before its cancel is sent.
    replaces TEXT,
    was_a_leg INTEGER,
    checksum INTEGER
);

-- What reports must say beside the numbers. An empty symbol or book means all of them.
CREATE TABLE notices (
    day TEXT NOT NULL,
    kind TEXT NOT NULL,
    symbol TEXT NOT NULL,
    book TEXT NOT NULL,
    text TEXT NOT NULL,
    checksum INTEGER,
    PRIMARY KEY (day, kind, symbol, book)
) WITHOUT ROWID;

CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    day TEXT NOT NULL,
    finished TEXT NOT NULL,
    problems TEXT NOT NULL
);
