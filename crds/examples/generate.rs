//! Writes the definitions to this crate and to the chart.

use std::path::Path;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for file in ["definitions.yaml", "../charts/callward/templates/crds.yaml"] {
        std::fs::write(
            Path::new(env!("CARGO_MANIFEST_DIR")).join(file),
            callward_crds::definitions()?,
        )?;
    }
    Ok(())
}
