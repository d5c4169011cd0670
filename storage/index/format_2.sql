-- Format 2. A version's record may hold several models (proto/version_record.proto), which a
-- build of format 1 cannot read. The records that are already stored stay as they are.
SELECT 1;
