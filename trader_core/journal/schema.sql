-- Format 1. Days are ISO dates; money, prices and quantities are decimal text.

CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- JSON, compressed with zlib and stored once under its SHA-256.
CREATE TABLE texts (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, body BLOB NOT NULL);

-- closes (as traded) and growth (total return since the last bar, as a factor) are little-endian
-- doubles in the order of symbols, NaN where there was no bar. universe is null if nothing was decided.
CREATE TABLE days (
    day TEXT PRIMARY KEY,
    symbols INTEGER NOT NULL REFERENCES texts,
    universe INTEGER REFERENCES texts,
    closes BLOB NOT NULL,
    growth BLOB NOT NULL
);

CREATE TABLE books (name TEXT PRIMARY KEY, config TEXT NOT NULL, state TEXT NOT NULL);

-- From this day's decisions on, the book ran with this setup.
CREATE TABLE segments (
    book TEXT NOT NULL,
    day TEXT NOT NULL,
    setup TEXT NOT NULL,
    PRIMARY KEY (book, day)
) WITHOUT ROWID;

CREATE TABLE marks (
    book TEXT NOT NULL,
    day TEXT NOT NULL,
    cash TEXT NOT NULL,
    equity TEXT NOT NULL,
    stale INTEGER NOT NULL,
    transfer TEXT NOT NULL,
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
    retried INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX decisions_by_day ON decisions (day);
CREATE INDEX decisions_thwarted ON decisions (book, outcome, day)
    WHERE outcome IN ('blocked', 'outranked', 'faulted') AND NOT retried;
CREATE INDEX decisions_of_models ON decisions (book, symbol) WHERE call IS NOT NULL;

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
    decision INTEGER REFERENCES decisions
);
CREATE INDEX events_by_decision ON events (decision);

-- A row is written before its call is made. With neither reply nor fault, it was interrupted.
CREATE TABLE calls (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL,  -- A question whose key has a reply is never asked again.
    purpose TEXT NOT NULL,  -- run, backtest or replay
    book TEXT NOT NULL,
    day TEXT NOT NULL,
    symbol TEXT NOT NULL,
    prompt_hash TEXT NOT NULL,
    template_id TEXT NOT NULL,
    template INTEGER NOT NULL REFERENCES texts,
    system INTEGER NOT NULL REFERENCES texts,
    user_and_inputs INTEGER NOT NULL REFERENCES texts,
    model INTEGER NOT NULL REFERENCES texts,
    reply TEXT,
    stop_reason TEXT,
    reply_check INTEGER,  -- CRC-32 of those two.
    fault TEXT,
    error TEXT,
    input_tokens INTEGER,
    output_tokens INTEGER,
    cost TEXT,
    seconds REAL
);
CREATE INDEX calls_by_key ON calls (key);
CREATE INDEX calls_by_day ON calls (day);
CREATE INDEX calls_unanswered ON calls (id) WHERE reply IS NULL AND fault IS NULL;

CREATE TABLE wordings (stamp TEXT PRIMARY KEY, fingerprint TEXT NOT NULL) WITHOUT ROWID;

-- Orders at a real broker. A row is committed before its order is sent.
CREATE TABLE tickets (client_id TEXT PRIMARY KEY, open INTEGER NOT NULL, ticket TEXT NOT NULL);
CREATE INDEX tickets_open ON tickets (open) WHERE open;

CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    day TEXT NOT NULL,
    finished TEXT NOT NULL,
    problems TEXT NOT NULL
);
