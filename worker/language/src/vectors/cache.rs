//! The cache of imported vectors. `ID.vectors` is an artifact, and `KEY.source` names the one that a source gave.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use evgraft_core::{id::ArtifactId, stored::Stored};

use super::{VectorsError, artifact::Header};

/// Raise this whenever the same source would give another artifact.
const IMPORT_VERSION: u32 = 1;

/// An artifact in the cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Imported {
    pub id: ArtifactId,
    pub path: PathBuf,
}

/// The artifact for the content of `sources`. If there is none yet, `build` writes it to the path that it is given.
pub(super) fn import(
    sources: &[&Path],
    cache: &Path,
    build: impl FnOnce(&Path) -> Result<(), VectorsError>,
) -> Result<Imported, VectorsError> {
    let before = stamps(sources)?;
    let hashes = sources.iter().map(|path| Ok(hash(path)?.to_string())).collect::<Result<Vec<_>, VectorsError>>()?;
    let key = ArtifactId::of(format!("{IMPORT_VERSION} {} {}", Header::VERSION, hashes.join(" ")).as_bytes());
    let artifact = |id| Imported { id, path: cache.join(format!("{id}.vectors")) };

    fs::create_dir_all(cache).map_err(VectorsError::io(cache))?;
    let record_path = cache.join(format!("{key}.source"));
    let (record, recorded) = lock_record(&record_path).map_err(VectorsError::io(&record_path))?;
    // Hashing the artifact again repairs one that was deleted, damaged, or lost from the page cache in a power cut.
    if let Some(cached) = recorded.map(artifact)
        && hash(&cached.path).is_ok_and(|id| id == cached.id)
    {
        return Ok(cached);
    }

    // The lock makes this name ours, and the next import overwrites what a killed one left.
    let partial = record_path.with_extension("partial");
    let built = build(&partial).and_then(|()| {
        if stamps(sources)? != before {
            return Err(VectorsError::io(sources[0])(io::Error::other("the file changed while it was being read")));
        }
        let built = artifact(hash(&partial)?);
        fs::rename(&partial, &built.path).map_err(VectorsError::io(&built.path))?;
        record.write_all_at(built.id.to_string().as_bytes(), 0).map_err(VectorsError::io(&record_path))?;
        Ok(built)
    });
    if built.is_err() {
        // The first error is the one to report.
        let _ = fs::remove_file(&partial);
    }
    built
}

/// Waits until no other import of the same source runs.
fn lock_record(path: &Path) -> io::Result<(File, Option<ArtifactId>)> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    file.lock()?;
    let mut id = Vec::new();
    (&file).take(64).read_to_end(&mut id)?;
    Ok((file, String::from_utf8_lossy(&id).parse().ok()))
}

fn hash(path: &Path) -> Result<ArtifactId, VectorsError> {
    File::open(path).and_then(ArtifactId::of_reader).map_err(VectorsError::io(path))
}

fn stamps(paths: &[&Path]) -> Result<Vec<(u64, Option<SystemTime>)>, VectorsError> {
    let stamp = |&path: &&Path| match fs::metadata(path).map_err(VectorsError::io(path))? {
        metadata if metadata.is_file() => Ok((metadata.len(), metadata.modified().ok())),
        _ => Err(VectorsError::malformed(path, "expected a file of word vectors, not a folder or a pipe")),
    };
    paths.iter().map(stamp).collect()
}
