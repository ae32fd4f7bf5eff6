//! `plan`: what the controller would do now.

mod report;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::output::print;
use super::{Error, controller, setup};
use crate::metrics::Metrics;
use crate::reconcile::{Listing, Reconciler};
use report::{Report, Section};

const MAX_FILE_MIB: u64 = 16;

/// Returns whether there is nothing to do.
pub async fn run(path: &Path, files: &[PathBuf]) -> Result<bool, Error> {
    let config = setup::config(path)?;
    let manifests: Vec<_> = (files.iter())
        .map(|file| read(file).map_err(|error| unusable(file, error)))
        .try_collect()?;
    let connected = async { Ok(controller::identify(&config).await?) };
    let ((cluster, id), cloud) = tokio::try_join!(connected, setup::live_cloud(&config))?;
    setup::expect_answers(&cloud).await?;
    let metrics = Metrics::default();
    let reconciler = Reconciler::new(&config, &id, cluster.clone(), cloud.clone(), metrics);

    // The cloud first, or a load balancer made between the two reads would look like garbage.
    let listing = Listing::take(&reconciler.identity, &cloud).await?;
    let mut snapshot = cluster.snapshot_now().await?;
    let mut previewed = Vec::new();
    for (file, manifests) in files.iter().zip(&manifests) {
        let names = cluster.overlay(&mut snapshot, manifests);
        for name in names.map_err(|error| unusable(file, error))? {
            if let Some(why) = (snapshot.ingresses.get(&name)).and_then(|it| it.unreadable.as_ref())
            {
                return Err(unusable(file, format!("cannot read Ingress {name}: {why}")));
            }
            previewed.push(name);
        }
    }
    let inspections = reconciler.inspect(&mut snapshot, &listing).await?;
    let sections = inspections.iter().map(|(key, it)| Section::new(key, it));
    let security_group = (reconciler.plan_security_group(&inspections, &listing)).await?;

    let notes = report::notes(&previewed, inspections.values().map(|it| &it.inputs));
    let report = Report::new(sections.collect(), &security_group, notes);
    print(&report)?;
    Ok(report.steps() == 0)
}

fn read(file: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = match file.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(file)?),
    };
    let (mut source, mut bytes) = (source.take((MAX_FILE_MIB << 20) + 1), Vec::new());
    source.read_to_end(&mut bytes)?;
    if source.limit() == 0 {
        let cause = format!("it is larger than {MAX_FILE_MIB} MiB");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    Ok(bytes)
}

fn unusable(file: &Path, cause: impl ToString) -> Error {
    Error::ReadManifests {
        path: file.to_owned(),
        cause: cause.to_string(),
    }
}
