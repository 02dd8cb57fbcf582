// SPDX-License-Identifier: GPL-2.0

//! Binds librdmacm and libibverbs, with the `bindgen` program that the module needs anyway.

use std::{env, fs, path::PathBuf, process::Command};

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let header = out.join("rdma.h");

    fs::write(&header, "#include <rdma/rdma_cma.h>\n").expect("OUT_DIR is writable");
    let status = Command::new("bindgen")
        .args(["--allowlist-item=(rdma|ibv)_.*", "--rust-target=1.82"])
        .args(["--with-derive-default", "--no-prepend-enum-name"])
        .args(["--no-doc-comments", "--no-layout-tests", "--output"])
        .args([out.join("rdma.rs"), header])
        .status()
        .expect("the bindgen program is installed");
    assert!(status.success(), "the headers of librdmacm are needed");

    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-lib=rdmacm");
    println!("cargo::rustc-link-lib=ibverbs");
}
