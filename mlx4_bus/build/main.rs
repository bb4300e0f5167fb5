//! Links the crate as a KMDF driver, with its resources. `mlx4_ipoib` has this build script too.

mod resources;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    wdk_build::configure_wdk_binary_build()?;
    Ok(resources::link()?)
}
