//! Generates the gRPC code with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_source_info(true).include_imports(true).open_file("numapod/v1/agent.proto")?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        .btree_map(".")
        // The command line prints these messages as its `-o json`, and a NodePlacement carries them.
        .message_attribute(
            ".",
            r#"#[derive(serde::Serialize, serde::Deserialize)] #[serde(rename_all = "camelCase", default)]"#,
        )
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
