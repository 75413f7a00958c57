//! Generates the messages and services with protox, so that the build needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=evgraft");
    let files = ["artifact", "sweep", "worker"].map(|name| format!("evgraft/v1/{name}.proto"));
    tonic_prost_build::configure().bytes(".").compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
