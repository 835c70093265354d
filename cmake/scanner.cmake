# The offline scanner. It is an extension of its own, so that nothing which unpacks is ever preloaded.

gpushim_sources(scan_sources scan)
gpushim_module(_scan python/native/scan_module.cpp python/native/convert.cpp ${scan_sources})
target_link_libraries(_scan PRIVATE gpushim_common)
