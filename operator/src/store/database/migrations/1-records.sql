-- One row. Writers lock it, so places rise in the order of commits, also across replicas.
CREATE TABLE head (place BIGINT NOT NULL);
INSERT INTO head VALUES (0);

-- What many decisions have in common. Filters are resolved here first, so that one index serves them all.
CREATE TABLE series (
    id ROW_KEY,
    namespace TEXT NOT NULL,
    workload TEXT NOT NULL,
    environment TEXT NOT NULL,
    mode TEXT NOT NULL,
    decision TEXT NOT NULL,
    reason TEXT NOT NULL,
    server TEXT NOT NULL,
    tool TEXT NOT NULL
);
CREATE INDEX series_by_namespace ON series (namespace);

CREATE TABLE records (
    place ROW_KEY,
    source BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    hash BIGINT NOT NULL,
    -- When it arrived and when it was written, in microseconds since 1970.
    stored BIGINT NOT NULL,
    micros BIGINT NOT NULL,
    -- Only decisions have one.
    series BIGINT,
    namespace TEXT NOT NULL,
    pod TEXT NOT NULL,
    workload TEXT NOT NULL,
    call_key TEXT NOT NULL,
    session TEXT,
    person TEXT,
    line TEXT NOT NULL
);
CREATE UNIQUE INDEX records_once ON records (source, seq, hash);
CREATE INDEX records_by_key ON records (call_key);
CREATE INDEX records_by_series ON records (series, micros, place) WHERE series IS NOT NULL;
CREATE INDEX records_by_pod ON records (pod, micros, place, series) WHERE series IS NOT NULL;
CREATE INDEX records_by_session ON records (session, micros, place, series) WHERE session IS NOT NULL;
CREATE INDEX records_by_person ON records (person, micros, place, series) WHERE person IS NOT NULL;

CREATE TABLE counts (
    minute BIGINT NOT NULL,
    series BIGINT NOT NULL,
    total BIGINT NOT NULL,
    PRIMARY KEY (minute, series)
);
