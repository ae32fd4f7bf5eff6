//! Every file in examples/ is applied by a scenario.

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

fn files_in(folder: &str) -> std::io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder))?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

/// A scenario includes the text that it applies, and the lints refuse text that is left unused.
#[test]
fn every_example_is_applied_by_a_scenario() -> Result<(), Box<dyn Error>> {
    let mut modules = files_in("integration/scenarios")?;
    modules.retain(|path| path.is_file());
    let sources: Result<String, _> = modules.iter().map(fs::read_to_string).collect();
    let sources = sources?;

    let examples = files_in("examples")?;
    assert!(!examples.is_empty());
    for example in examples {
        let name = example.file_name().unwrap_or_default().display();
        let inclusion = format!(r#"include_str!("../../examples/{name}")"#);
        let includes = |line: &str| !line.trim().starts_with("//") && line.contains(&inclusion);
        assert!(
            sources.lines().any(includes),
            "no scenario applies examples/{name}"
        );
    }
    Ok(())
}
