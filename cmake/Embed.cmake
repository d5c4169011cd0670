# Writes INPUT as a C array named SYMBOL to OUTPUT. Run by ckptd_embed.
file(READ ${INPUT} hex HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
file(WRITE ${OUTPUT}
     "#include <stddef.h>\n"
     "const unsigned char ${SYMBOL}[] = {${bytes}0};\n"
     "const size_t ${SYMBOL}_size = sizeof ${SYMBOL} - 1;\n")
