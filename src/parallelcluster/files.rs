//! Reads ParallelCluster's files, notices when one is rewritten, and opens those that we write in its name.

use std::{
    fs::{self, File, OpenOptions, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, ensure};
use serde_json::Value;

const MAX_MIB: u64 = 4;

/// Inode, length and time of the last write.
type Stamp = Option<(u64, u64, SystemTime)>;

/// Every file that a reading looked for, whether or not it succeeded.
#[derive(Default)]
pub struct Files(Vec<(PathBuf, Stamp)>);

impl Files {
    pub fn text(&mut self, path: &Path) -> anyhow::Result<String> {
        self.0.push((path.into(), stamp(path)));
        let mut text = String::new();
        File::open(path)
            .and_then(|file| file.take((MAX_MIB << 20) + 1).read_to_string(&mut text))
            .with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(text.len() as u64 <= MAX_MIB << 20, "{} is past the limit of {MAX_MIB} MiB", path.display());
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    }

    pub fn json(&mut self, path: &Path) -> anyhow::Result<Value> {
        serde_json::from_str(&self.text(path)?).with_context(|| format!("{} is not valid JSON", path.display()))
    }

    /// An empty object if there is no such file.
    pub fn json_if_present(&mut self, path: &Path) -> anyhow::Result<Value> {
        self.json(path).or_else(|error| match error.downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(io::ErrorKind::NotFound) => Ok(Value::Object(Default::default())),
            _ => Err(error),
        })
    }

    pub fn have_changed(&self) -> bool {
        self.0.iter().any(|(path, seen)| stamp(path) != *seen)
    }
}

fn stamp(path: &Path) -> Stamp {
    let file = fs::metadata(path).ok()?;
    Some((file.ino(), file.len(), file.modified().ok()?))
}

/// A new file goes to its folder's owner, so that a trial as root leaves nothing that `clustermgtd` cannot write.
pub fn open(path: &Path, options: &OpenOptions, mode: u32) -> io::Result<File> {
    let file = match options.open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => options.clone().create(true).open(path)?,
        opened => return opened,
    };
    file.set_permissions(Permissions::from_mode(mode))?;
    let folder = fs::metadata(path.parent().unwrap_or(path))?;
    // Only root may give a file away.
    let _ = fchown(&file, Some(folder.uid()), Some(folder.gid()));
    Ok(file)
}

/// logrotate truncates these files in place, so each write appends.
pub fn append(path: &Path, text: &str) -> anyhow::Result<()> {
    open(path, File::options().append(true), 0o640)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write to {}", path.display()))
}
