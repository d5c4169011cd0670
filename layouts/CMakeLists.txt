ckptd_library(layouts reshard proto base)
foreach(map hugging_face megatron mindformers)
    ckptd_embed(layouts map_${map}_json maps/${map}.json)
endforeach()
