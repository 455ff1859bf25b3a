//! Built where the system has hwloc's static archive.

#[test]
fn a_machine_is_detected_without_the_shared_libraries_of_hwloc_and_udev() {
    assert!(!numapod_topology::Machine::detect().unwrap().online().is_empty());
    // hwloc tries any plugins that are installed, but unloads them again.
    let loaded = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(
        loaded.contains("/libc.so") && !loaded.contains("/libhwloc.so") && !loaded.contains("/libudev.so"),
        "{loaded}"
    );
}
