//! Links hwloc into the binary where the system has its static archive, as Debian and Ubuntu do. The binary then runs on
//! machines without hwloc. Elsewhere `hwlocality` links the shared library.

use std::path::Path;

const WITHOUT_UDEV: &str = "src/without_udev.c";

fn main() {
    println!("cargo::rustc-check-cfg=cfg(static_hwloc)");
    println!("cargo::rerun-if-changed={WITHOUT_UDEV}");
    let Ok(folder) = pkg_config::get_variable("hwloc", "libdir") else { return };
    let archive = Path::new(&folder).join("libhwloc.a");
    if !archive.exists() {
        return;
    }
    println!("cargo::rerun-if-changed={}", archive.display());
    println!("cargo::rustc-cfg=static_hwloc");
    println!("cargo::rustc-link-search=native={folder}");
    // Whole, because the linker meets the archives before `hwlocality`, which calls them.
    println!("cargo::rustc-link-lib=static:+whole-archive=hwloc");
    cc::Build::new().file(WITHOUT_UDEV).link_lib_modifier("+whole-archive").compile("without_udev");
}
