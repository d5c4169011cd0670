-- Format 2. A version's record may hold several models (proto/version_record.proto), which a
-- build of format 1 cannot read. The records that are already stored stay as they are.

-- What each name first stood for, and whether it has stood for anything else; see meanings.h.
CREATE TABLE meanings (
    scope NAME_TEXT NOT NULL,
    name NAME_TEXT NOT NULL,
    meaning BYTES NOT NULL,
    reused BIGINT NOT NULL,
    PRIMARY KEY (scope, name)
);
INSERT INTO meanings
    SELECT CASE kind WHEN 0 THEN '/layouts' ELSE '/name-maps' END, name, digest, 0 FROM documents;
INSERT INTO meanings SELECT run, name, CAST(id AS BYTES), 0 FROM versions WHERE state = 2;
INSERT INTO meanings
    SELECT t.run, t.name, CAST(v.id AS BYTES), CASE WHEN EXISTS
        (SELECT 1 FROM versions u WHERE u.run = t.run AND u.untagged_at IS NOT NULL) THEN 1 ELSE 0 END
    FROM tags t JOIN versions v ON v.seq = t.version;
INSERT INTO meanings
    SELECT v.run, 'latest', CAST(v.id AS BYTES), CASE WHEN v.commit_order > 1 THEN 1 ELSE 0 END
    FROM versions v WHERE v.state = 2 AND v.commit_order =
        (SELECT MAX(u.commit_order) FROM versions u WHERE u.run = v.run AND u.state = 2);

-- A document belongs to the runs of the token that stored it, and '*' is every run.
ALTER TABLE documents RENAME TO shared_documents;
CREATE TABLE documents (
    kind BIGINT NOT NULL, -- 0 layout, 1 name map.
    name NAME_TEXT NOT NULL,
    runs NAME_TEXT NOT NULL,
    digest BYTES NOT NULL,
    created_at BIGINT NOT NULL,
    body BYTES NOT NULL,
    PRIMARY KEY (kind, name, runs)
);
INSERT INTO documents SELECT kind, name, '*', digest, created_at, body FROM shared_documents;
DROP TABLE shared_documents;

-- What `latest` and retention know of a commit; see inventories.h. `weightless` is 1 if it has no
-- weights, and 2 until its files have been looked at. `inventory` is the digest of its inventory,
-- and NULL until that is taken. `nan_count` is NULL unless its statistics are stored.
ALTER TABLE versions ADD COLUMN weightless BIGINT NOT NULL DEFAULT 0;
ALTER TABLE versions ADD COLUMN inventory BYTES;
ALTER TABLE versions ADD COLUMN nan_count BIGINT;
UPDATE versions SET weightless = 2 WHERE state = 2 AND tensor_count = 0;
CREATE INDEX versions_without_inventory ON versions (seq) WHERE state = 2 AND inventory IS NULL;
CREATE INDEX versions_with_weights ON versions (run, state, commit_order) WHERE weightless = 0;
CREATE TABLE inventories (
    version BIGINT PRIMARY KEY,
    body BYTES NOT NULL
);
-- The statistics of each tensor of a model, by the model's identity.
CREATE TABLE model_stats (
    version BIGINT NOT NULL,
    model BYTES NOT NULL,
    body BYTES NOT NULL,
    PRIMARY KEY (version, model)
);
-- Written with the inventory, if the weights were measured; see checkpoint/catalog/weight_norms.h.
CREATE TABLE weight_norms (
    version BIGINT PRIMARY KEY,
    body BYTES NOT NULL
);
-- 1 from a commit until the policy has acted on it in full.
ALTER TABLE retention ADD COLUMN due BIGINT NOT NULL DEFAULT 0;

-- Until when retention spares a version that was read by its id; see storage/reads.h.
CREATE TABLE reads (
    version BIGINT PRIMARY KEY,
    spared_until BIGINT NOT NULL
);

-- Compression. `size` and `checksum` stay those of the plain bytes, and `encoding` is an enum
-- codec_kind. The next four are NULL for a raw blob. See bases.h.
ALTER TABLE blobs ADD COLUMN stored_size BIGINT;
ALTER TABLE blobs ADD COLUMN stored_checksum BIGINT;
ALTER TABLE blobs ADD COLUMN base BIGINT;
ALTER TABLE blobs ADD COLUMN second_base BIGINT;
-- 1 once compressing it was tried and did not pay.
ALTER TABLE blobs ADD COLUMN incompressible BIGINT NOT NULL DEFAULT 0;
-- 1 if it is kept only as a base, and upkeep has yet to judge whether that still pays.
ALTER TABLE blobs ADD COLUMN unjudged BIGINT NOT NULL DEFAULT 0;
CREATE INDEX blobs_by_base ON blobs (base) WHERE base IS NOT NULL;
CREATE INDEX blobs_by_second_base ON blobs (second_base) WHERE second_base IS NOT NULL;
CREATE INDEX blobs_unjudged ON blobs (seq) WHERE unjudged = 1;
ALTER TABLE totals ADD COLUMN saved_by_planes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE totals ADD COLUMN saved_by_differences BIGINT NOT NULL DEFAULT 0;
ALTER TABLE totals ADD COLUMN saved_by_casts BIGINT NOT NULL DEFAULT 0;
-- How upkeep last left a version; see compressions.h. A version with no row is due.
CREATE TABLE compressions (
    version BIGINT PRIMARY KEY,
    state BIGINT NOT NULL,   -- 0 unfinished, 1 raw, 2 compressed.
    due_at BIGINT NOT NULL,
    owner NAME_TEXT NOT NULL -- The process that is at work on it, or empty.
);
CREATE INDEX compressions_at_work ON compressions (owner) WHERE owner <> '';

-- The scores of a commit. `value` holds the bits of a double; see rows_real.
CREATE TABLE scores (
    version BIGINT NOT NULL,
    name NAME_TEXT NOT NULL,
    value BIGINT NOT NULL,
    PRIMARY KEY (version, name)
);
-- keep_best, which is not set while `best_count` is 0. `best_highest` is 1 for the mode max.
ALTER TABLE retention ADD COLUMN best_count BIGINT NOT NULL DEFAULT 0;
ALTER TABLE retention ADD COLUMN best_score NAME_TEXT NOT NULL DEFAULT '';
ALTER TABLE retention ADD COLUMN best_highest BIGINT NOT NULL DEFAULT 0;
