ckptd_library(api checkpoint PkgConfig::MICROHTTPD)
ckptd_embed(api api_openapi_json openapi.json)
include(web/embed.cmake)
