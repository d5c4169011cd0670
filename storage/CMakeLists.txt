ckptd_library(storage codecs base PkgConfig::SQLITE PkgConfig::CURL PkgConfig::EXPAT PkgConfig::PQ)
ckptd_embed(storage index_schema index/schema.sql)
ckptd_embed(storage index_format_2 index/format_2.sql)
