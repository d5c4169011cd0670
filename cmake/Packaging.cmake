# What is installed beside the binary. `cpack` in the build folder makes the Debian package.
install(PROGRAMS deploy/fetch-model.sh TYPE BIN RENAME ckptd-fetch-model)
install(FILES deploy/ckptd.service DESTINATION lib/systemd/system)
# Laid out as in the source, so that the manual's links and the README's tour work.
install(FILES README.md CHANGELOG.md CONTRIBUTING.md TYPE DOC)
install(DIRECTORY docs deploy examples TYPE DOC PATTERN __pycache__ EXCLUDE)
install(PROGRAMS scripts/demo-model DESTINATION ${CMAKE_INSTALL_DOCDIR}/scripts)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The ckptd developers")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS curl)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "Keeps MindSpore, PyTorch and safetensors checkpoints, and streams any rank's slice over HTTP.")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA
    ${PROJECT_SOURCE_DIR}/cmake/deb/postinst ${PROJECT_SOURCE_DIR}/cmake/deb/prerm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
