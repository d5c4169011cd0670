# injection.c and platter.c each replace fsync, so neither can be in a library that others link.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_executable(faults_failures test_failures.c injection.c workload.c)
add_executable(faults_power_loss test_power_loss.c platter.c workload.c)
add_executable(faults_neglect test_neglect.c workload.c)
foreach(name faults_neglect faults_failures faults_power_loss)
    target_link_libraries(${name} PRIVATE checkpoint storage_support)
    add_test(NAME ${name} COMMAND ${name})
endforeach()
