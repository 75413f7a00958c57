//! Generates the messages and services with protox, so that the build needs no `protoc`.

use protox::prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=evgraft");
    let files =
        ["artifact", "fleet", "result", "search", "sweep", "worker"].map(|name| format!("evgraft/v1/{name}.proto"));
    let descriptors = protox::compile(files, ["."])?;
    std::fs::write(std::env::var("OUT_DIR")? + "/descriptors.bin", descriptors.encode_to_vec())?;
    tonic_prost_build::configure().bytes(".").compile_fds(descriptors)?;
    Ok(())
}
