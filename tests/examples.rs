//! Every file in examples/ is applied by a scenario.

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

fn files_in(folder: &str) -> std::io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder))?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

/// A scenario names its example in a constant, and the lints refuse a constant that is unused.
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
        let inclusion = format!(r#"include_str!("../../examples/{name}");"#);
        let includes = |line: &str| line.starts_with("const ") && line.ends_with(&inclusion);
        assert!(
            sources.lines().any(includes),
            "no scenario applies examples/{name}"
        );
    }
    Ok(())
}
