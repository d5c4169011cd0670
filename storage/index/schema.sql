-- The index at format version 1. Times are milliseconds since the Unix epoch.
-- Each driver spells three words its own way: SERIAL_KEY, a 64-bit key that is never reused;
-- BYTES; and NAME_TEXT, text that sorts by bytes.

CREATE TABLE settings (
    name NAME_TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

-- Running totals, so that nothing has to count the blobs.
CREATE TABLE totals (
    stored_bytes BIGINT NOT NULL,
    blob_count BIGINT NOT NULL,
    generation BIGINT NOT NULL, -- The highest that a blob was given.
    barriers BIGINT NOT NULL    -- Raised to make earlier lazy transactions durable.
);
INSERT INTO totals VALUES (0, 0, 0, 0);

-- One row per attempt at a version. A deleted row keeps its files until the collector finds no
-- lease on it, so deleting is one small update and a download in flight loses nothing.
CREATE TABLE versions (
    seq SERIAL_KEY,
    run NAME_TEXT NOT NULL,
    name NAME_TEXT NOT NULL,
    attempt NAME_TEXT NOT NULL,         -- Empty if none was given.
    state BIGINT NOT NULL,              -- 0 staged by one request and seen by no other, 1 open,
                                        -- 2 committed, 3 deleted.
    revision BIGINT NOT NULL DEFAULT 0, -- Counts changes to its files; commit checks it.
    bytes BIGINT NOT NULL DEFAULT 0,    -- Of its whole files.
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    -- The rest is set by commit.
    id NAME_TEXT,
    commit_order BIGINT,                -- Rises with each commit of the run.
    committed_at BIGINT,
    tensor_count BIGINT NOT NULL DEFAULT 0,
    incremental BIGINT NOT NULL DEFAULT 0, -- 1 if it builds on the commit before it.
    untagged_at BIGINT                  -- When its last tag was removed.
);
CREATE UNIQUE INDEX versions_by_id ON versions (id);
CREATE UNIQUE INDEX versions_open ON versions (run, name, attempt) WHERE state = 1;
CREATE UNIQUE INDEX versions_committed ON versions (run, name) WHERE state = 2;
CREATE INDEX versions_by_order ON versions (run, state, commit_order);
CREATE INDEX versions_by_state ON versions (state, updated_at);

-- What commit settled, as a VersionRecord message.
CREATE TABLE version_records (
    version BIGINT PRIMARY KEY,
    record BYTES NOT NULL
);

-- A dropped row is collected as a deleted version's files are.
CREATE TABLE files (
    seq SERIAL_KEY,
    version BIGINT NOT NULL,
    path NAME_TEXT NOT NULL,
    state BIGINT NOT NULL,              -- 0 arriving, 1 interrupted, 2 whole, 3 dropped.
    bytes BIGINT NOT NULL DEFAULT 0,    -- The full length; -1 while it is unknown.
    received BIGINT NOT NULL DEFAULT 0, -- Durable bytes.
    format NAME_TEXT NOT NULL DEFAULT '',
    rank BIGINT,
    digest BYTES,                       -- Equal for equal bytes; not the file's SHA-256.
    contested BIGINT NOT NULL DEFAULT 0, -- 1 once other bytes were refused for this path.
    owner NAME_TEXT NOT NULL DEFAULT '', -- The process that is receiving it.
    updated_at BIGINT NOT NULL
);
CREATE INDEX files_by_version ON files (version, path);
CREATE UNIQUE INDEX files_whole ON files (version, path) WHERE state = 2;
CREATE INDEX files_unfinished ON files (state, updated_at) WHERE state <> 2;

-- A file's pieces and skeleton, as a FileRecord message.
CREATE TABLE file_records (
    file BIGINT PRIMARY KEY,
    record BYTES NOT NULL
);

CREATE TABLE blobs (
    seq SERIAL_KEY,
    digest BYTES NOT NULL,              -- SHA-256 of the bytes.
    size BIGINT NOT NULL,
    checksum BIGINT NOT NULL,           -- XXH3 of the bytes.
    encoding BIGINT NOT NULL DEFAULT 0, -- 0 raw.
    storage_key NAME_TEXT,              -- The object's name, never reused; NULL if in blob_data.
    damaged BIGINT NOT NULL DEFAULT 0,
    generation BIGINT NOT NULL DEFAULT 0, -- Rises with each object written; backups go by it.
    created_at BIGINT NOT NULL
);
CREATE UNIQUE INDEX blobs_by_digest ON blobs (digest);
CREATE INDEX blobs_by_checksum ON blobs (checksum) WHERE storage_key IS NOT NULL;
CREATE INDEX blobs_damaged ON blobs (seq) WHERE damaged = 1;

-- The bytes of blobs under 64 KiB.
CREATE TABLE blob_data (
    blob BIGINT PRIMARY KEY,
    data BYTES NOT NULL
);

CREATE TABLE refs (
    file BIGINT NOT NULL,
    blob BIGINT NOT NULL,
    PRIMARY KEY (file, blob)
);
CREATE INDEX refs_by_blob ON refs (blob, file);

-- Objects that the index no longer names and that may still exist.
CREATE TABLE doomed_objects (
    storage_key NAME_TEXT PRIMARY KEY
);

-- Readers of a version in other processes. A process that has the index to itself keeps its
-- leases in memory, so that reading writes nothing.
CREATE TABLE leases (
    owner NAME_TEXT NOT NULL,
    version BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (version, owner)
);

-- The processes that share the index. One that is absent or expired counts as dead.
CREATE TABLE owners (
    owner NAME_TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);

CREATE TABLE tags (
    run NAME_TEXT NOT NULL,
    name NAME_TEXT NOT NULL,
    version BIGINT NOT NULL,
    PRIMARY KEY (run, name)
);
CREATE INDEX tags_by_version ON tags (version);

CREATE TABLE retention (
    run NAME_TEXT PRIMARY KEY,
    keep_last BIGINT NOT NULL,         -- 0 if not set.
    keep_every_minutes BIGINT NOT NULL -- 0 if not set.
);

-- Layouts and name maps, as they were uploaded.
CREATE TABLE documents (
    kind BIGINT NOT NULL, -- 0 layout, 1 name map.
    name NAME_TEXT NOT NULL,
    digest BYTES NOT NULL,
    created_at BIGINT NOT NULL,
    body BYTES NOT NULL,
    PRIMARY KEY (kind, name)
);

-- The SHA-256 of a view, computed once per ETag.
CREATE TABLE view_digests (
    version BIGINT NOT NULL,
    etag NAME_TEXT NOT NULL,
    digest BYTES NOT NULL,
    PRIMARY KEY (version, etag)
);
